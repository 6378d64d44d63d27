//! The keys of a call, which budgets match on and reports group by.

use std::borrow::Cow;
use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::protocol::id::{id, original};
use crate::protocol::{Action, Level, Subject, limits};
use crate::text::{excerpt, nearest};

const DIMENSIONS: &str = "dimensions.";
/// The characters that have a special meaning in an account's path, and must be escaped.
const SPECIAL: &AsciiSet = &CONTROLS.add(b'%').add(b'/').add(b':').add(b'*').add(b'~');

/// The name of one key, such as `"agent"` or `"dimensions.user"`, or a list of such names.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key or a list of keys",
    note = "write a name such as \"agent\" or \"dimensions.user\", or an array of them"
)]
pub trait Keys {
    #[doc(hidden)]
    fn into_names(self) -> Vec<String>;
}

macro_rules! keys {
    ($([$($generics:tt)*] $keys:ty: $this:ident => $names:expr;)*) => {$(
        impl<$($generics)*> Keys for $keys {
            fn into_names(self) -> Vec<String> {
                let $this = self;
                $names.iter().map(|name| AsRef::<str>::as_ref(name).to_owned()).collect()
            }
        }
    )*};
}
keys! {
    [] &str: name => [name];
    [] String: name => [name];
    [] &String: name => [name];
    [T: AsRef<str>, const N: usize] [T; N]: names => names;
    [T: AsRef<str>] &[T]: names => names;
    [T: AsRef<str>] Vec<T>: names => names;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) enum Key {
    Level(Level),
    ActionKind,
    ActionName,
    Dimension(Box<str>),
}

/// The subject and action of a call, from which its keys are read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallKeys<'a> {
    pub(crate) subject: &'a Subject,
    pub(crate) action: &'a Action,
}

impl<'a> CallKeys<'a> {
    /// Returns the call's value for `key`. A level's value is returned in lower case.
    pub(crate) fn value(self, key: &Key) -> Option<Cow<'a, str>> {
        Some(match key {
            Key::Level(level) => match self.subject.level(*level)? {
                value if value.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                    value.to_ascii_lowercase().into()
                }
                value => value.into(),
            },
            Key::ActionKind => self.action.kind.as_str().into(),
            Key::ActionName => self.action.name.as_str().into(),
            Key::Dimension(name) => self.subject.dimensions.get(&**name)?.as_str().into(),
        })
    }

    /// Returns every key that the call has, with its value as the user would write it.
    pub(crate) fn shown(self) -> impl Iterator<Item = (String, String)> {
        let dimensions =
            self.subject.dimensions.keys().map(|it| Key::Dimension(it.as_str().into()));
        Key::fixed().chain(dimensions).filter_map(move |key| {
            Some((key.to_string(), key.show(&self.value(&key)?).into_owned()))
        })
    }
}

impl Key {
    fn fixed() -> impl Iterator<Item = Self> {
        Level::ALL.into_iter().map(Self::Level).chain([Self::ActionKind, Self::ActionName])
    }

    /// Parses a key's name. `others` lists further words that the error may suggest.
    pub(crate) fn parse(written: &str, others: &[&str]) -> Result<Self, Error> {
        let written = written.trim();
        let (head, name) = written.split_once('.').unwrap_or((written, written));
        if written.contains('.') && head.eq_ignore_ascii_case("dimensions") && !name.is_empty() {
            return Ok(Self::Dimension(name.into()));
        }
        Self::fixed().find(|key| key.to_string().eq_ignore_ascii_case(written)).ok_or_else(|| {
            let known = Self::fixed()
                .map(|key| key.to_string())
                .chain(others.iter().map(|&it| it.to_owned()));
            let meant = nearest(written, known);
            let meant = meant.unwrap_or_else(|| format!("{DIMENSIONS}{}", excerpt(name, 40)));
            Error::invalid(format!(
                "{:?} is not a key of a call; the nearest is \"{meant}\"",
                excerpt(written, 40)
            ))
        })
    }

    /// Converts a user's value to the form that calls use. A value that is not valid for a level is
    /// encoded with [`id`].
    pub(crate) fn normalize(&self, value: &str) -> String {
        match self {
            Self::Level(level) if limits::subject_value(level.name(), value).is_ok() => {
                value.to_ascii_lowercase()
            }
            Self::Level(_) => id(value),
            _ => value.to_owned(),
        }
    }

    /// Converts a value back to the form that the user would write.
    pub(crate) fn show<'a>(&self, value: &'a str) -> Cow<'a, str> {
        if matches!(self, Self::Level(_)) { original(value) } else { value.into() }
    }

    /// Returns the prefix of this key's segment in an account's path.
    pub(crate) fn prefix(&self) -> String {
        format!("{}:", escape(&self.to_string()))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Level(level) => f.write_str(level.name()),
            Self::ActionKind => f.write_str("action_kind"),
            Self::ActionName => f.write_str("action_name"),
            Self::Dimension(name) => write!(f, "{DIMENSIONS}{name}"),
        }
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for Key {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        Self::parse(&name, &[])
    }
}

/// Escapes text for use in an account's path.
pub(super) fn escape(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, SPECIAL).into()
}

pub(super) fn unescape(text: &str) -> Cow<'_, str> {
    percent_decode_str(text).decode_utf8_lossy()
}
