//! Reads an argument that is an arm of an `if` or a `match`, without moving it.

/// Method resolution tries the inherent `cycles_value` first.
#[derive(Debug)]
pub struct Arm<'a, T>(pub &'a T);

impl<'a, T: ?Sized> Arm<'a, &mut T> {
    #[must_use]
    pub fn cycles_value(self) -> &'a T {
        self.0
    }
}

pub trait Cloned<T> {
    fn cycles_value(self) -> T
    where
        T: Clone;
}

impl<T> Cloned<T> for Arm<'_, T> {
    fn cycles_value(self) -> T
    where
        T: Clone,
    {
        self.0.clone()
    }
}
