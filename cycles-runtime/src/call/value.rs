//! The traits that convert a user's types into amounts and subject values.

use std::borrow::Cow;
use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;

use crate::money::Usd;
use crate::protocol::{Amount, Unit, limits};

/// A value that can be used as an estimate or as spend: any integer, [`Usd`], [`Amount`], or an
/// `Option` or `Result` of one of those.
///
/// ```
/// struct Cost { microcents: u64 }
///
/// impl cycles_runtime::AmountValue for Cost {
///     fn amount(&self) -> Option<u64> {
///         Some(self.microcents)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an amount",
    label = "expected an integer, or an `Option` or `Result` of one",
    note = "for money, write `usd!(\"$0.02\")`, or price tokens with `Price`",
    note = "for dollars in a float, write `Usd::from_dollars(value)`",
    note = "for a type of your own, implement `cycles_runtime::AmountValue`"
)]
pub trait AmountValue {
    /// Returns the quantity, or `None` if it is unknown. `None` is never treated as zero.
    fn amount(&self) -> Option<u64>;

    /// Returns the unit, if the value has one. A call in a different unit rejects the value.
    fn unit(&self) -> Option<Unit> {
        None
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl AmountValue for $integer {
            fn amount(&self) -> Option<u64> {
                (*self).try_into().ok()
            }
        }

        #[diagnostic::do_not_recommend]
        impl AmountValue for NonZero<$integer> {
            fn amount(&self) -> Option<u64> {
                self.get().amount()
            }
        }
    )*};
}
integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

macro_rules! amount_holders {
    ($([$($generics:tt)*] $holder:ty: $this:ident => $inner:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> AmountValue for $holder {
            fn amount(&self) -> Option<u64> {
                let $this = self;
                T::amount($inner)
            }

            fn unit(&self) -> Option<Unit> {
                let $this = self;
                T::unit($inner)
            }
        }
    )*};
}
amount_holders! {
    [T: AmountValue + ?Sized] &T: this => this;
    [T: AmountValue + ?Sized] &mut T: this => this;
    [T: AmountValue + ?Sized] Box<T>: this => this;
    [T: AmountValue + ?Sized] Rc<T>: this => this;
    [T: AmountValue + ?Sized] Arc<T>: this => this;
    [T: AmountValue] Option<T>: this => this.as_ref()?;
    [T: AmountValue, E] Result<T, E>: this => this.as_ref().ok()?;
}

#[diagnostic::do_not_recommend]
impl AmountValue for Usd {
    fn amount(&self) -> Option<u64> {
        Some(self.microcents())
    }

    fn unit(&self) -> Option<Unit> {
        Some(Unit::UsdMicrocents)
    }
}

#[diagnostic::do_not_recommend]
impl AmountValue for Amount {
    fn amount(&self) -> Option<u64> {
        Some(self.amount)
    }

    fn unit(&self) -> Option<Unit> {
        Some(self.unit)
    }
}

/// The amount and unit read from an [`AmountValue`].
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    amount: Option<u64>,
    unit: Option<Unit>,
}

impl Quantity {
    pub(crate) const ABSENT: Self = Self { amount: None, unit: None };

    pub(crate) fn of(value: &(impl AmountValue + ?Sized)) -> Self {
        Self { amount: value.amount(), unit: value.unit() }
    }

    pub(super) fn is_absent(self) -> bool {
        self.amount.is_none()
    }

    /// Returns the amount for a call in `unit`, or a phrase that explains why it is unusable.
    pub(super) fn in_unit(self, unit: Unit) -> Result<u64, String> {
        match (self.amount.filter(|&amount| amount <= limits::AMOUNT), self.unit) {
            (_, Some(own)) if own != unit => Err(format!("is in {own}, but the call is in {unit}")),
            (Some(amount), _) => Ok(amount),
            (None, _) => Err("is `None`, an `Err`, negative or above `i64::MAX`".to_owned()),
        }
    }
}

/// Text that can name a subject, an action, a tag or a dimension: any string, or an `Option` of one.
///
/// ```
/// use std::borrow::Cow;
///
/// struct UserId(u64);
///
/// impl cycles_runtime::SubjectValue for UserId {
///     fn subject_value(&self) -> Option<Cow<'_, str>> {
///         Some(format!("user-{}", self.0).into())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not text",
    label = "expected `&str`, `String`, `Cow<str>`, `Arc<str>`, or an `Option` of one",
    note = "for a UUID, a number or any other id, write `cycles_runtime::id(&value)`",
    note = "otherwise add `.to_string()`, or implement `cycles_runtime::SubjectValue` for a type of your own"
)]
pub trait SubjectValue {
    /// Returns the text, or `None` to use the default.
    fn subject_value(&self) -> Option<Cow<'_, str>>;
}

macro_rules! texts {
    ($([$($generics:tt)*] $text:ty: $this:ident => $value:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> SubjectValue for $text {
            fn subject_value(&self) -> Option<Cow<'_, str>> {
                let $this = self;
                $value
            }
        }
    )*};
}
texts! {
    [] str: text => Some(text.into());
    [] String: text => Some(text.into());
    [] Cow<'_, str>: text => Some(Cow::Borrowed(text));
    [T: SubjectValue + ?Sized] &T: inner => T::subject_value(inner);
    [T: SubjectValue + ?Sized] &mut T: inner => T::subject_value(inner);
    [T: SubjectValue + ?Sized] Box<T>: inner => T::subject_value(inner);
    [T: SubjectValue + ?Sized] Rc<T>: inner => T::subject_value(inner);
    [T: SubjectValue + ?Sized] Arc<T>: inner => T::subject_value(inner);
    [T: SubjectValue] Option<T>: inner => inner.as_ref()?.subject_value();
}
