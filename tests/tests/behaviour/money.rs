//! Exact dollars, prices and written amounts.

use cycles_runtime::{Amount, Price, Usd, usd};

#[test]
fn a_price_is_per_million_tokens_rounds_up_and_never_overflows() {
    const PRICE: Price = Price::per_million_tokens(usd!("$2.50"), usd!("$10"));
    assert_eq!(PRICE.cost(1_000_000, 0), usd!("$2.50"));
    assert_eq!(PRICE.cost(1, 1).microcents(), 1_250);
    assert_eq!(PRICE.cost(0, 0), Usd::default());

    let tiny = Price::per_million_tokens(usd!("$0.00000001"), usd!("$0.00000001"));
    assert_eq!(
        [tiny.cost(1, 1), tiny.cost(999_999, 1), tiny.cost(1_000_000, 1)].map(Usd::microcents),
        [1, 1, 2]
    );

    let most = Usd::from_microcents(u64::MAX);
    assert_eq!(most.microcents(), i64::MAX.unsigned_abs());
    assert_eq!(Price::per_million_tokens(most, most).cost(u64::MAX, u64::MAX), most);
    assert_eq!([most, most, usd!("$1")].into_iter().sum::<Usd>(), most);
}

#[test]
fn amounts_are_read_as_people_write_them() {
    let dollars = |microcents| Amount::usd_microcents(microcents);
    for (text, expected) in [
        ("$50", dollars(5_000_000_000)),
        (" $ 1,000.10 ", dollars(100_010_000_000)),
        ("$.29", dollars(29_000_000)),
        ("$0.100000000000", dollars(10_000_000)),
        ("2 USD", dollars(200_000_000)),
        ("$2 usd", dollars(200_000_000)),
        ("7 usd_microcents", dollars(7)),
        ("1,000,000 Tokens", Amount::tokens(1_000_000)),
        ("200_000\u{a0}TOKENS", Amount::tokens(200_000)),
        ("1token", Amount::tokens(1)),
        ("500 credits", Amount::credits(500)),
        ("20 risk points", Amount::risk_points(20)),
        ("0 RISK_POINTS", Amount::risk_points(0)),
    ] {
        assert_eq!(text.parse::<Amount>().unwrap(), expected, "{text}");
        assert_eq!(expected.to_string().parse::<Amount>().unwrap(), expected);
    }
}

#[test]
fn an_ambiguous_amount_is_refused_with_its_cause() {
    for (text, cause) in [
        ("100", "unit"),
        ("$1,50", "comma"),
        ("$0,500", "comma"),
        ("$1,0000", "comma"),
        ("1.000 tokens", "whole"),
        ("$0.000000001", "microcent"),
        ("-5 tokens", "zero or more"),
        ("$", "digits"),
        ("$1.2.3", "digits"),
        ("$5 tokens", "digits"),
        ("10k tokens", "unit"),
        ("9223372036854775808 tokens", "largest"),
        ("$99999999999999999999999", "largest"),
    ] {
        let error = text.parse::<Amount>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
    assert!("5 tokens".parse::<Usd>().is_err());
}

#[test]
fn amounts_print_without_losing_a_microcent() {
    let shown =
        [usd!("$5").into(), usd!("$0.00450001").into(), Amount::tokens(1), Amount::risk_points(2)];
    assert_eq!(
        shown.map(|amount| amount.to_string()),
        ["$5.00", "$0.00450001", "1 token", "2 risk points"]
    );
}

#[test]
fn the_attribute_and_usd_read_every_literal_alike() {
    let long = ["$92,233,720,368.54775807", "$92233720368.54775808", "$0.000000010", "$.000000001"];
    let mut texts = vec!["$".to_owned()];
    for at in 0..(0..6).map(|length| 6_usize.pow(length)).sum() {
        texts.extend(["0", "7", ",", ".", "_", " "].map(|next| [&texts[at], next].concat()));
    }
    let mut read = 0;
    for text in texts.iter().map(String::as_str).chain(long).chain(["5", "$1,000,000_"]) {
        let at_run_time = cycles_runtime::__private::parse_usd(text).map(Usd::microcents).ok();
        assert_eq!(crate::dollars::microcents(text).ok(), at_run_time, "{text:?}");
        read += usize::from(at_run_time.is_some());
    }
    assert!((1_000..texts.len() / 2).contains(&read), "{read}");
}

#[test]
fn amounts_pad_as_numbers_do_and_are_never_cut_short() {
    let mut sum = usd!("$1");
    sum += usd!("$0.125");
    assert_eq!(format!("{sum:8}|{sum:<8}|{sum:^8}|{sum:.2}"), "  $1.125|$1.125  | $1.125 |$1.125");
}

#[test]
fn arithmetic_on_dollars_stops_at_zero_and_at_the_largest_amount() {
    let (mut left, most) = (usd!("$1"), Usd::from_microcents(u64::MAX));
    left -= usd!("$0.25") * 3;
    assert_eq!([left, left - usd!("$1")], [usd!("$0.25"), usd!("$0")]);
    assert_eq!([most + left, most * 2, left * u64::MAX], [most; 3]);
}
