//! Parses a dollar literal exactly. A test checks that it agrees with the runtime's `usd!`.

use crate::limits;

pub(crate) fn microcents(text: &str) -> Result<u64, &'static str> {
    let number = text
        .strip_prefix('$')
        .ok_or("a string here is dollars, as in \"$0.02\"; write a count without quotes")?
        .trim_ascii();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut groups = whole.split(',');
    // "$0,500" has a decimal comma.
    let has_thousands = groups.next().is_some_and(|first| first.contains(|c| c != '0' && c != '_'));
    let grouped = groups.all(|group| has_thousands && group.len() == 3 && !group.contains('_'));
    let digits = [&whole.replace(',', ""), fraction].concat();
    let starts_well = digits.starts_with(|c: char| c.is_ascii_digit());
    if !grouped || !starts_well || digits.contains(|c: char| !c.is_ascii_digit() && c != '_') {
        return Err("write dollars as in \"$0.02\" or \"$1,000\"");
    }
    let (whole, fraction) = (whole.replace([',', '_'], ""), fraction.replace('_', ""));
    let (fraction, places) = (fraction.trim_end_matches('0'), limits::DOLLAR_PLACES);
    if fraction.len() > places {
        return Err("this is finer than a microcent; the smallest amount is \"$0.00000001\"");
    }
    let microcents = format!("{whole}{fraction:0<places$}").parse().ok();
    let too_large = "the largest amount is \"$92,233,720,368.54775807\"";
    microcents.filter(|&microcents| microcents <= limits::AMOUNT).ok_or(too_large)
}
