//! The view of the machine through which everything is looked for.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

/// Environment variables, and the folder under which system paths such as `/usr/local/cuda` lie.
/// That is `/` unless `MINXLA_SYSROOT` names another. Paths in variables are taken as they stand.
#[derive(Clone)]
pub struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// The environment of this process.
    pub fn current() -> Self {
        Self::new(std::env::vars_os())
    }

    /// An environment that has just these variables.
    pub fn new<K: Into<OsString>, V: Into<OsString>>(
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        Self(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// The value of a variable. An empty one counts as unset.
    #[inline(never)]
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.even_empty(name).filter(|value| !value.is_empty())
    }

    #[inline(never)]
    pub(crate) fn even_empty(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// The entries of a colon-separated variable.
    pub(crate) fn paths(&self, name: &str) -> Vec<PathBuf> {
        let paths = self.variable(name).into_iter().flat_map(std::env::split_paths);
        paths.filter(|path| !path.as_os_str().is_empty()).collect()
    }

    /// The path in a variable, unless it would depend on the working directory.
    pub(crate) fn folder(&self, name: &str) -> Option<&Path> {
        self.variable(name).map(Path::new).filter(|path| path.is_absolute())
    }

    /// Where an absolute system path lies in this view.
    pub(crate) fn system(&self, path: &str) -> PathBuf {
        self.folder("MINXLA_SYSROOT").unwrap_or(Path::new("/")).join(path.trim_start_matches('/'))
    }

    /// The text of a system file, which is empty if the file cannot be read.
    pub(crate) fn read(&self, path: &str) -> String {
        read_lossy(&self.system(path))
    }
}

pub(crate) fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}

/// Shows no variable, since some hold secrets.
impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
