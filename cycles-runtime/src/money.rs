//! Exact dollar amounts and prices, and the parsing of amounts.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::error::Error;
use crate::number::{NumberError, count, is_negative, scaled};
use crate::protocol::{Amount, Unit, limits};
use crate::text::excerpt;

const WRITE_AN_AMOUNT: &str = "write a number and its unit, as in \"$50\", \"100 tokens\", \"500 credits\" or \"20 risk points\"";

/// An exact amount of dollars, for calls and budgets in [`Unit::UsdMicrocents`].
///
/// Write a constant with [`usd!`](crate::usd), or `parse` text. Arithmetic saturates: it stops at
/// zero, and at `i64::MAX` microcents, about $92 billion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usd(u64);

/// Makes a [`Usd`] from a literal, at compile time: `usd!("$2.50")`.
///
/// ```compile_fail
/// let finer_than_a_microcent = cycles_runtime::usd!("$0.000000001");
/// ```
#[macro_export]
macro_rules! usd {
    ($dollars:expr) => {{
        const USD: $crate::Usd = match $crate::__private::parse_usd($dollars) {
            ::core::result::Result::Ok(usd) => usd,
            ::core::result::Result::Err(problem) => ::core::panic!("{}", problem),
        };
        USD
    }};
}

impl Usd {
    /// Creates an amount from millionths of a cent.
    #[must_use]
    pub const fn from_microcents(microcents: u64) -> Self {
        Self(if microcents > limits::AMOUNT { limits::AMOUNT } else { microcents })
    }

    /// Converts dollars, as a provider reports them, rounding up to a microcent. Returns `None` for
    /// a number that is negative or not finite.
    ///
    /// ```
    /// use cycles_runtime::{Usd, usd};
    ///
    /// assert_eq!(Usd::from_dollars(0.07), Some(usd!("$0.07")));
    /// assert_eq!(Usd::from_dollars(1e-12), Some(usd!("$0.00000001")));
    /// assert_eq!(Usd::from_dollars(-0.01), None);
    /// ```
    #[must_use]
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    pub fn from_dollars(dollars: f64) -> Option<Self> {
        let (exact, nearest) = (dollars * 1e8, (dollars * 1e8).round());
        // As a float, a decimal such as 0.07 is slightly too large. That error must not round it
        // up.
        let whole = if (exact - nearest).abs() <= exact * 4.0 * f64::EPSILON {
            nearest
        } else {
            exact.ceil()
        };
        (dollars.is_finite() && dollars >= 0.0).then(|| Self::from_microcents(whole as u64))
    }

    /// Returns this amount in millionths of a cent.
    #[must_use]
    pub const fn microcents(self) -> u64 {
        self.0
    }

    /// Like `+`, but usable in a constant.
    #[must_use]
    pub const fn saturating_add(self, other: Self) -> Self {
        Self::from_microcents(self.0.saturating_add(other.0))
    }

    /// Like `-`, but usable in a constant.
    #[must_use]
    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// Like `*`, but usable in a constant.
    #[must_use]
    pub const fn saturating_mul(self, times: u64) -> Self {
        Self::from_microcents(self.0.saturating_mul(times))
    }

    pub(crate) const fn parse(text: &str) -> Result<Self, &'static str> {
        if is_negative(text) {
            return Err(NumberError::Negative.message());
        }
        let [b'$', number @ ..] = text.as_bytes() else {
            return Err("dollars start with a dollar sign, as in \"$0.02\"");
        };
        match scaled(number.trim_ascii(), 8) {
            Ok(microcents) => Ok(Self(microcents)),
            Err(NumberError::TooFine) => Err("the smallest sum is one microcent, $0.00000001"),
            Err(flaw) => Err(flaw.message()),
        }
    }
}

impl FromStr for Usd {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let amount: Amount = text.parse()?;
        if amount.unit == Unit::UsdMicrocents {
            Ok(Self(amount.amount))
        } else {
            Err(unreadable(text, "write dollars, as in \"$2.50\""))
        }
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Amount::from(*self).fmt(f)
    }
}

/// Serializes as text, such as `"$2.50"`.
impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.saturating_add(other)
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.saturating_sub(other)
    }
}

impl SubAssign for Usd {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Mul<u64> for Usd {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        self.saturating_mul(times)
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(sums: I) -> Self {
        sums.fold(Self(0), Add::add)
    }
}

impl From<Usd> for Amount {
    fn from(usd: Usd) -> Self {
        Self::usd_microcents(usd.0)
    }
}

/// What a model charges, as providers quote it: dollars per million tokens.
///
/// A price is not an amount, and there is no per-token constructor, so a quoted price cannot be
/// charged a million times over by mistake.
///
/// ```
/// use cycles_runtime::{Price, usd};
///
/// const PRICE: Price = Price::per_million_tokens(usd!("$2.50"), usd!("$10"));
/// assert_eq!(PRICE.cost(1_000, 200), usd!("$0.0045"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    #[serde(rename = "input_per_million")]
    input: Usd,
    #[serde(rename = "output_per_million")]
    output: Usd,
    #[serde(rename = "cached_input_per_million", default, skip_serializing_if = "Option::is_none")]
    cached_input: Option<Usd>,
    #[serde(rename = "cache_write_per_million", default, skip_serializing_if = "Option::is_none")]
    cache_write: Option<Usd>,
}

impl Price {
    /// Creates a price from the cost of a million input tokens and of a million output tokens.
    #[must_use]
    pub const fn per_million_tokens(input: Usd, output: Usd) -> Self {
        Self { input, output, cached_input: None, cache_write: None }
    }

    /// Sets the price of a million input tokens that are read from a cache.
    #[must_use]
    pub const fn cached_input(self, per_million: Usd) -> Self {
        Self { cached_input: Some(per_million), ..self }
    }

    /// Sets the price of a million input tokens that are written to a cache.
    #[must_use]
    pub const fn cache_write(self, per_million: Usd) -> Self {
        Self { cache_write: Some(per_million), ..self }
    }

    /// Returns the price of a million tokens read from a cache. It defaults to the input price.
    #[must_use]
    pub const fn cached_input_per_million(self) -> Usd {
        if let Some(price) = self.cached_input { price } else { self.input }
    }

    /// Returns the price of a million tokens written to a cache. It defaults to the input price.
    #[must_use]
    pub const fn cache_write_per_million(self) -> Usd {
        if let Some(price) = self.cache_write { price } else { self.input }
    }

    /// Returns the price of a million input tokens.
    #[must_use]
    pub const fn input_per_million(self) -> Usd {
        self.input
    }

    /// Returns the price of a million output tokens.
    #[must_use]
    pub const fn output_per_million(self) -> Usd {
        self.output
    }

    /// Returns the cost of one request, rounded up to a microcent.
    #[must_use]
    pub const fn cost(self, input_tokens: u64, output_tokens: u64) -> Usd {
        self.cost_with_cache(input_tokens, 0, 0, output_tokens)
    }

    /// Like [`cost`](Self::cost), where `input_tokens` includes those read from a cache and those
    /// written to one.
    #[must_use]
    #[expect(clippy::cast_possible_truncation, reason = "checked on the line before")]
    pub const fn cost_with_cache(
        self,
        input_tokens: u64,
        cached_tokens: u64,
        cache_write_tokens: u64,
        output_tokens: u64,
    ) -> Usd {
        const fn times(price: Usd, tokens: u64) -> u128 {
            price.0 as u128 * tokens as u128
        }
        let plain = input_tokens.saturating_sub(cached_tokens).saturating_sub(cache_write_tokens);
        // Each product is below 2^127, so a sum of two fits.
        let uncached = times(self.input, plain) + times(self.output, output_tokens);
        let cached = times(self.cached_input_per_million(), cached_tokens)
            + times(self.cache_write_per_million(), cache_write_tokens);
        let microcents = uncached.saturating_add(cached).div_ceil(1_000_000);
        if microcents > limits::AMOUNT as u128 {
            Usd(limits::AMOUNT)
        } else {
            Usd(microcents as u64)
        }
    }
}

/// Reads the protocol's spelling or plain words, in any letter case: `RISK_POINTS`, `risk points`.
impl FromStr for Unit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().replace([' ', '-'], "_").trim_end_matches('s') {
            "usd_microcent" | "microcent" => Ok(Self::UsdMicrocents),
            "token" => Ok(Self::Tokens),
            "credit" => Ok(Self::Credits),
            "risk_point" => Ok(Self::RiskPoints),
            _ => Err(unreadable(
                text,
                "write \"usd_microcents\", \"tokens\", \"credits\" or \"risk_points\"",
            )),
        }
    }
}

impl FromStr for Amount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let dollars = |text: &str| Usd::parse(text).map(Self::from);
        let written = text.trim().to_ascii_lowercase();
        let (number, noun) =
            written.split_at(written.find(char::is_alphabetic).unwrap_or(written.len()));
        let number = number.trim();
        let whole = |unit| count(number).map(|amount| Self::new(unit, amount));
        let amount = match noun.replace([' ', '-'], "_").trim_end_matches('s') {
            _ if is_negative(number) => Err(NumberError::Negative.message()),
            "" | "usd" if number.starts_with('$') => dollars(number),
            "usd" | "dollar" => dollars(&format!("${number}")),
            _ => noun.parse().map_or(Err(WRITE_AN_AMOUNT), whole),
        };
        amount.map_err(|problem| unreadable(text, problem))
    }
}

fn unreadable(text: &str, problem: &str) -> Error {
    Error::invalid(format!("cannot read {:?}: {problem}", excerpt(text, 40)))
}
