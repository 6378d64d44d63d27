//! Quantities and their units.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::limits;
use super::limits::Invalid;

/// What a budget counts. Each unit has budgets of its own, and nothing converts between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Unit {
    /// Millionths of a cent: 100,000,000 to the dollar.
    UsdMicrocents,
    /// Model tokens.
    Tokens,
    /// A currency that you define.
    Credits,
    /// A measure of how much harm an action could do.
    RiskPoints,
    /// A unit from a newer server. It cannot be sent.
    #[serde(other)]
    Unknown,
}

impl Unit {
    pub(crate) const KNOWN: [Self; 4] =
        [Self::UsdMicrocents, Self::Tokens, Self::Credits, Self::RiskPoints];

    /// The protocol's spelling, such as `TOKENS`.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::UsdMicrocents => "USD_MICROCENTS",
            Self::Tokens => "TOKENS",
            Self::Credits => "CREDITS",
            Self::RiskPoints => "RISK_POINTS",
            Self::Unknown => "UNKNOWN",
        }
    }

    fn show(self, quantity: u64) -> String {
        let noun = match self {
            Self::UsdMicrocents => {
                let fraction = format!("{:08}", quantity % 100_000_000);
                let (cents, finer) = fraction.split_at(2);
                let dollars = quantity / 100_000_000;
                return format!("${dollars}.{cents}{}", finer.trim_end_matches('0'));
            }
            Self::Tokens => "token",
            Self::Credits => "credit",
            Self::RiskPoints => "risk point",
            Self::Unknown => "unknown unit",
        };
        format!("{quantity} {noun}{}", if quantity == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Pads like a number: right-aligned by default, and never truncated by a precision.
fn pad(f: &mut fmt::Formatter<'_>, amount: &str) -> fmt::Result {
    let width = f.width().unwrap_or(0);
    match f.align() {
        Some(fmt::Alignment::Left) => write!(f, "{amount:<width$}"),
        Some(fmt::Alignment::Center) => write!(f, "{amount:^width$}"),
        _ => write!(f, "{amount:>width$}"),
    }
}

/// A quantity of one unit, at most `i64::MAX`.
///
/// It prints as `$0.02` or `500 tokens`, and parses from the same forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Amount {
    /// The unit.
    pub unit: Unit,
    /// The quantity.
    pub amount: u64,
}

impl Amount {
    /// Creates an amount in `unit`.
    #[must_use]
    pub const fn new(unit: Unit, amount: u64) -> Self {
        Self { unit, amount }
    }

    /// Creates an amount in millionths of a cent. For dollars, convert from [`usd!`](crate::usd).
    #[must_use]
    pub const fn usd_microcents(amount: u64) -> Self {
        Self::new(Unit::UsdMicrocents, amount)
    }

    /// Creates an amount in tokens.
    #[must_use]
    pub const fn tokens(amount: u64) -> Self {
        Self::new(Unit::Tokens, amount)
    }

    /// Creates an amount in credits.
    #[must_use]
    pub const fn credits(amount: u64) -> Self {
        Self::new(Unit::Credits, amount)
    }

    /// Creates an amount in risk points.
    #[must_use]
    pub const fn risk_points(amount: u64) -> Self {
        Self::new(Unit::RiskPoints, amount)
    }

    pub(crate) fn check(self, field: &str) -> Result<(), Invalid> {
        if self.unit == Unit::Unknown {
            return Err(Invalid::new(format!("`{field}` is in an unknown unit")));
        }
        limits::within(field, self.amount, &(0..=limits::AMOUNT))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        pad(f, &self.unit.show(self.amount))
    }
}

/// A quantity that is negative when a budget is overdrawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SignedAmount {
    /// The unit.
    pub unit: Unit,
    /// The quantity.
    pub amount: i64,
}

impl fmt::Display for SignedAmount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.amount < 0 { "-" } else { "" };
        pad(f, &[sign, &self.unit.show(self.amount.unsigned_abs())].concat())
    }
}
