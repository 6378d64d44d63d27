//! Who is charged, and for what.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::limits::Invalid;
use super::{limits, nullable};

/// One of the six levels of a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Level {
    Tenant,
    Workspace,
    App,
    Workflow,
    Agent,
    Toolset,
}

impl Level {
    /// Widest first.
    pub(crate) const ALL: [Self; 6] =
        [Self::Tenant, Self::Workspace, Self::App, Self::Workflow, Self::Agent, Self::Toolset];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Tenant => "tenant",
            Self::Workspace => "workspace",
            Self::App => "app",
            Self::Workflow => "workflow",
            Self::Agent => "agent",
            Self::Toolset => "toolset",
        }
    }
}

/// Identifies who is charged. Each level that is set adds a scope: `tenant:acme`,
/// `tenant:acme/agent:bob`.
///
/// A level's value has 1 to 128 characters from `a-z A-Z 0-9 _ . -`. Use [`id`](crate::id) to
/// convert any other id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Subject {
    /// The first and widest level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The second level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// The third level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    /// The fourth level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// The fifth level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The sixth and narrowest level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolset: Option<String>,
    /// Up to 16 labels of any text. The embedded ledger can keep a budget for each value.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "BTreeMap::is_empty")]
    pub dimensions: BTreeMap<String, String>,
}

/// Writes a chaining setter for each level, given a method `with_level(Level, String)`.
macro_rules! level_setters {
    ($what:literal) => {
        $crate::protocol::level_setters!($what: tenant Tenant, workspace Workspace, app App,
            workflow Workflow, agent Agent, toolset Toolset);
    };
    ($what:literal: $($name:ident $level:ident),*) => {$(
        #[doc = concat!($what, " `", stringify!($name), "`.")]
        #[must_use = "this returns the changed value"]
        pub fn $name(self, value: impl Into<String>) -> Self {
            self.with_level($crate::protocol::Level::$level, value.into())
        }
    )*};
}
pub(crate) use level_setters;

impl Subject {
    /// Creates a subject with no level set.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    level_setters!("Sets the");

    /// Adds a label.
    #[must_use]
    pub fn dimension(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.dimensions.insert(key.into(), value.into());
        self
    }

    pub(crate) fn with_level(mut self, level: Level, value: String) -> Self {
        *self.slot(level) = Some(value);
        self
    }

    pub(crate) fn slot(&mut self, level: Level) -> &mut Option<String> {
        match level {
            Level::Tenant => &mut self.tenant,
            Level::Workspace => &mut self.workspace,
            Level::App => &mut self.app,
            Level::Workflow => &mut self.workflow,
            Level::Agent => &mut self.agent,
            Level::Toolset => &mut self.toolset,
        }
    }

    pub(crate) fn level(&self, wanted: Level) -> Option<&str> {
        self.levels().find(|(level, _)| *level == wanted).map(|(_, value)| value)
    }

    /// The levels that are set, widest first.
    pub(crate) fn levels(&self) -> impl Iterator<Item = (Level, &str)> {
        let values =
            [&self.tenant, &self.workspace, &self.app, &self.workflow, &self.agent, &self.toolset];
        Level::ALL.into_iter().zip(values).filter_map(|(l, value)| Some((l, value.as_deref()?)))
    }

    /// Takes from `defaults` whatever is not set here.
    pub(crate) fn fill_from(&mut self, defaults: &Self) {
        for (level, value) in defaults.levels() {
            self.slot(level).get_or_insert_with(|| value.to_owned());
        }
        for (key, value) in &defaults.dimensions {
            self.dimensions.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }

    /// The narrowest scope. Every wider one is a prefix of it that ends before a `/`.
    pub(crate) fn scope_path(&self) -> String {
        let mut path = String::with_capacity(48);
        for (level, value) in self.levels() {
            if !path.is_empty() {
                path.push('/');
            }
            path.push_str(level.name());
            path.push(':');
            path.push_str(value);
        }
        path.make_ascii_lowercase();
        path
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        if self.levels().next().is_none() {
            return Err(Invalid::new(
                "nobody to charge: set `tenant` (or workspace, app, workflow, agent or toolset) \
                 on the client or on the call",
            ));
        }
        self.levels().try_for_each(|(level, value)| limits::subject_value(level.name(), value))?;
        limits::count("dimensions", self.dimensions.len(), limits::DIMENSIONS, "entries")?;
        self.dimensions.iter().try_for_each(|(key, value)| {
            if key.len() > limits::DIMENSION_CHARS {
                let name = format!("the name of dimensions.{}", crate::text::excerpt(key, 20));
                limits::length(name, key, limits::DIMENSION_CHARS)?;
            }
            limits::length(format_args!("dimensions.{key}"), value, limits::DIMENSION_CHARS)
        })
    }
}

/// Every scope of a subject whose narrowest is `path`, widest first.
pub(crate) fn scopes(path: &str) -> impl Iterator<Item = &str> {
    let ends = path.bytes().enumerate().filter(|&(_, byte)| byte == b'/');
    ends.map(|(end, _)| &path[..end]).chain([path])
}

/// Identifies the work that a charge pays for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Action {
    /// The kind of work, such as `llm.completion`. Not blank, and at most 64 characters.
    pub kind: String,
    /// The model or tool. Not blank, and at most 256 characters.
    pub name: String,
    /// Up to 10 tags for policies, of at most 64 characters each.
    #[serde(default, deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
}

impl Action {
    /// Creates an action without tags.
    pub fn new(kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self { kind: kind.into(), name: name.into(), tags: Vec::new() }
    }

    /// The action for a journal record that does not include one.
    pub(crate) fn unknown() -> Self {
        Self::new("unknown", "unknown")
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        limits::filled("action_kind", &self.kind, limits::KIND_CHARS)?;
        limits::filled("action_name", &self.name, limits::NAME_CHARS)?;
        limits::count("action_tags", self.tags.len(), limits::TAGS, "tags")?;
        self.tags.iter().try_for_each(|tag| limits::length("action_tags", tag, limits::TAG_CHARS))
    }
}
