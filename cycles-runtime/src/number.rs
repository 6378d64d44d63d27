//! Parses human-written numbers, with no rounding.

use crate::protocol::limits;

/// Parses a whole number, which may have `,` or `_` as a thousands separator.
pub(crate) fn count(text: &str) -> Result<u64, &'static str> {
    // In much of the world "1.000" is a thousand, so a decimal point is rejected even before zeros.
    let number = if text.contains('.') && !is_negative(text) {
        Err(NumberError::TooFine)
    } else {
        scaled(text.as_bytes(), 0)
    };
    number.map_err(NumberError::message)
}

#[derive(Clone, Copy)]
pub(crate) enum NumberError {
    NotANumber,
    Negative,
    Comma,
    TooFine,
    TooLarge,
}

impl NumberError {
    pub(crate) const fn message(self) -> &'static str {
        match self {
            Self::NotANumber => "the number must be in digits",
            Self::Negative => "it is negative, and must be zero or more",
            Self::Comma => "a comma may only separate thousands; write decimals with a point",
            Self::TooFine => "the number must be whole, with no point",
            Self::TooLarge => "the number is above the largest amount, 2^63 - 1 of its unit",
        }
    }
}

/// Matches a hyphen, or the minus sign that a word processor substitutes for it. Two hyphens start
/// a command-line option instead.
const fn starts_with_minus(text: &[u8]) -> bool {
    match text {
        [b'-', b'-', ..] => false,
        _ => matches!(text, [b'-', ..] | [0xE2, 0x88, 0x92, ..]),
    }
}

/// Whether a number or an amount is written with a minus, before or after its dollar sign.
pub(crate) const fn is_negative(text: &str) -> bool {
    match text.as_bytes().trim_ascii() {
        [b'$', number @ ..] | number => starts_with_minus(number),
    }
}

/// Parses a decimal number, and returns it multiplied by 10 to the power of `places`.
pub(crate) const fn scaled(mut text: &[u8], mut places: u32) -> Result<u64, NumberError> {
    if starts_with_minus(text) {
        return Err(NumberError::Negative);
    }
    let mut value: u64 = 0;
    let (mut any_digit, mut past_point) = (false, false);
    while let [byte, rest @ ..] = text {
        match *byte {
            b'0' if past_point && places == 0 => {}
            b'1'..=b'9' if past_point && places == 0 => return Err(NumberError::TooFine),
            b'0'..=b'9' => {
                value = value.saturating_mul(10).saturating_add((*byte - b'0') as u64);
                places -= past_point as u32;
                any_digit = true;
            }
            b'.' if !past_point => past_point = true,
            b'_' if any_digit => {}
            b',' if !past_point && value > 0 && starts_with_three_digits(rest) => {}
            b',' => return Err(NumberError::Comma),
            _ => return Err(NumberError::NotANumber),
        }
        text = rest;
    }
    match value.saturating_mul(10_u64.pow(places)) {
        _ if !any_digit => Err(NumberError::NotANumber),
        value if value > limits::AMOUNT => Err(NumberError::TooLarge),
        value => Ok(value),
    }
}

const fn starts_with_three_digits(text: &[u8]) -> bool {
    matches!(
        text,
        [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9']
            | [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b',' | b'.', ..]
    )
}
