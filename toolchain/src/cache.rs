//! Results kept on disk between processes.
//!
//! An entry is one file, named after its key: a header, a checksum of the key and the contents, and
//! the contents. It is written under another name and then renamed. Whatever fails any check is a
//! miss, so no lock and no `fsync` is needed, and a writer may be killed at any moment.
//!
//! Entries hold machine code, so each user has a folder of their own, and a file that anyone else
//! could have written is a miss too.

use crate::text::word;
use crate::{Choice, Code, CompactSort, Diagnostic, Result, Settings, Severity};
use rustix::fs::{Mode, OFlags};
use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;
use twox_hash::XxHash3_128;

/// Starts every entry and is part of every key, so releases with different formats share a folder.
const FORMAT: &[u8] = b"minxla cache 1\n";
/// What a file is taken to cost at least, which bounds the number of files.
const BLOCK: u64 = 4096;
/// A pipe or a link in the place of an entry must neither block nor lead elsewhere.
const PLAIN_FILE_ONLY: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK);

/// The name of an entry: a hash of all that its contents depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    kind: &'static str,
    hash: u128,
}

impl Key {
    /// `kind` says what the entry is, and is the extension of its file.
    pub fn new(kind: &'static str, parts: &[&[u8]]) -> Self {
        Self { kind, hash: 0 }.with(kind, &[&[FORMAT], parts].concat())
    }

    /// The key of something that depends on all that this does, and on `parts`.
    pub fn with(self, kind: &'static str, parts: &[&[u8]]) -> Self {
        let hashes = parts.iter().map(|part| XxHash3_128::oneshot(part));
        let bytes: Vec<_> =
            [self.hash].into_iter().chain(hashes).flat_map(u128::to_le_bytes).collect();
        Self { kind, hash: XxHash3_128::oneshot(&bytes) }
    }

    /// The key of something that is learnt from files, and holds until one of them changes.
    pub fn of_files<'a>(kind: &'static str, paths: impl IntoIterator<Item = &'a Path>) -> Self {
        paths.into_iter().fold(Self::new(kind, &[]), |key, path| {
            let stamp = path.metadata().ok().map(|it| {
                (it.ino(), it.len(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec())
            });
            key.with(kind, &[path.as_os_str().as_encoded_bytes(), format!("{stamp:?}").as_bytes()])
        })
    }

    fn file_name(self) -> String {
        format!("{:032x}.{}", self.hash, self.kind)
    }

    /// The bytes of the file that holds `contents` under this key.
    fn entry(self, contents: &[u8]) -> Vec<u8> {
        [FORMAT, &self.checksum(contents), contents].concat()
    }

    fn checksum(self, contents: &[u8]) -> [u8; 16] {
        self.with("", &[self.kind.as_bytes(), contents]).hash.to_le_bytes()
    }
}

/// A hash in hex that is the same in every release.
pub fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", XxHash3_128::oneshot(bytes))
}

/// An entry that is ready to be stored by a signal handler, which may not allocate or take a lock.
pub struct PreparedEntry {
    path: CString,
    bytes: Vec<u8>,
}

impl PreparedEntry {
    /// Stores it, with system calls alone, and returns whether that worked. It is written in place,
    /// which is safe because an entry that is cut short is a miss.
    pub fn store(&self) -> bool {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC;
        rustix::fs::open(&*self.path, flags | PLAIN_FILE_ONLY, Mode::RUSR | Mode::WUSR)
            .and_then(|file| rustix::io::write(file, &self.bytes))
            .is_ok_and(|written| written == self.bytes.len())
    }

    /// Removes it again.
    pub fn remove(&self) {
        // It may have been evicted.
        let _ = rustix::fs::unlink(&*self.path);
    }
}

/// One user's cache. Making one touches no file.
#[derive(Debug)]
pub struct Cache {
    /// `None` if it is turned off, or if there is no home folder.
    folder: Option<PathBuf>,
    limit: u64,
    /// The bytes that may still be written before the folder is measured again.
    allowance: AtomicU64,
    trouble: OnceLock<Diagnostic>,
    /// Of trouble. Many a container has no home to write to, so it warns only of a folder that was
    /// named.
    severity: Severity,
}

impl Cache {
    /// The cache that `settings` ask for.
    pub fn new(settings: &Settings) -> Self {
        let environment = &settings.environment;
        let base = match &settings.cache_dir {
            Choice::Off => None,
            Choice::Path(path) => std::path::absolute(path).ok(),
            Choice::Search => (environment.folder("XDG_CACHE_HOME").map(|it| it.join("minxla")))
                .or_else(|| Some(environment.folder("HOME")?.join(".cache/minxla"))),
        };
        let folder = base.map(|base| base.join(format!("user-{}", user())));
        let severity =
            if settings.cache_dir == Choice::Search { Severity::Note } else { Severity::Warning };
        Self {
            folder,
            limit: settings.cache_size,
            allowance: 0.into(),
            trouble: OnceLock::new(),
            severity,
        }
    }

    /// Where its files are, unless it is off.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// The bytes that it may take.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// The contents stored under `key`, if they are whole.
    pub fn get(&self, key: Key) -> Option<Vec<u8>> {
        let flags = PLAIN_FILE_ONLY.bits() as i32;
        let path = self.folder()?.join(key.file_name());
        let mut file = File::options().read(true).custom_flags(flags).open(path).ok()?;
        file.metadata()
            .ok()
            .filter(|it| it.is_file() && is_private(it) && it.len() <= self.limit)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let (checksum, contents) = bytes.strip_prefix(FORMAT)?.split_first_chunk()?;
        // The time orders eviction. A read-only cache has no need of it.
        let _ = file.set_modified(SystemTime::now());
        (*checksum == key.checksum(contents)).then(|| contents.into())
    }

    /// Stores `contents`. A failure costs only time, and is kept as the cache's
    /// [trouble](Self::trouble).
    pub fn put(&self, key: Key, contents: &[u8]) {
        self.write(key, &key.entry(contents));
    }

    /// Makes ready an entry with no contents, if the cache is on. Nothing is stored yet.
    pub fn prepare(&self, key: Key) -> Option<PreparedEntry> {
        let folder = self.folder().filter(|_| BLOCK <= self.limit)?;
        make_private(folder).ok()?;
        let path = folder.join(key.file_name()).into_os_string();
        let path = CString::new(path.into_encoded_bytes()).ok()?;
        Some(PreparedEntry { path, bytes: key.entry(&[]) })
    }

    /// Forgets an entry.
    pub fn remove(&self, key: Key) {
        // If it stays, it is found wanting again next time.
        let _ = self.folder().map(|folder| fs::remove_file(folder.join(key.file_name())));
    }

    /// Saves a plain file for the user to look at, in the cache or else in the temporary folder.
    pub fn keep(&self, extension: &'static str, contents: &[u8]) -> Option<PathBuf> {
        self.write(Key::new(extension, &[contents]), contents).or_else(|| {
            let suffix = format!(".{extension}");
            let mut file =
                tempfile::Builder::new().prefix("minxla-").suffix(&suffix).tempfile().ok()?;
            file.write_all(contents).ok()?;
            Some(file.keep().ok()?.1)
        })
    }

    /// Why it could not be written, if that has happened.
    pub fn trouble(&self) -> Option<&Diagnostic> {
        self.trouble.get()
    }

    /// Finds out whether it can be written, leaving no entry.
    pub fn check(&self) -> Option<&Diagnostic> {
        let key = Key::new("check", &[]);
        self.put(key, &[]);
        self.remove(key);
        self.trouble()
    }

    /// How many files it has, and their bytes.
    pub fn usage(&self) -> (usize, u64) {
        let files = self.files();
        (files.len(), files.iter().map(|(_, metadata)| metadata.len()).sum())
    }

    /// Removes all its files, and nothing else.
    pub fn clear(&self) -> Result<()> {
        self.files().iter().try_for_each(|(path, _)| match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                let message = format!("cannot remove {}: {error}", word(path));
                Err(Diagnostic::new(Code::FileUnwritable, message))
            }
            _ => Ok(()),
        })
    }

    /// Returns the path of the file, if it could be written.
    fn write(&self, key: Key, bytes: &[u8]) -> Option<PathBuf> {
        let cost = (bytes.len() as u64).next_multiple_of(BLOCK);
        let folder = self.folder().filter(|_| cost <= self.limit)?;
        let write = || -> io::Result<PathBuf> {
            make_private(folder)?;
            self.make_room(cost);
            let name = key.file_name();
            let mut draft = tempfile::Builder::new().prefix(&name).tempfile_in(folder)?;
            draft.write_all(bytes)?;
            let path = folder.join(name);
            match draft.persist(&path) {
                // Another process has cleared or trimmed the cache.
                Err(failure) if failure.error.kind() == io::ErrorKind::NotFound => Ok(path),
                Err(failure) => Err(failure.error),
                Ok(_) => Ok(path),
            }
        };
        let complain = |error: io::Error| {
            let message = "the cache cannot be written, so kernels are assembled on every run";
            let trouble = Diagnostic::new(Code::CacheUnusable, message)
                .with_evidence(format!("{}: {}", word(folder), without_path(&error)))
                .with_fix("set MINXLA_CACHE_DIR to a folder of your own, or to `off`");
            self.trouble.get_or_init(|| trouble.with_severity(self.severity));
        };
        write().map_err(complain).ok()
    }

    /// Removes the files that were used longest ago, until `cost` more bytes fit. It makes room for
    /// a sixteenth of the limit besides, so that the folder is not listed at every write.
    fn make_room(&self, cost: u64) {
        let spend = |left: u64| left.checked_sub(cost);
        if self.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok() {
            return;
        }
        let allowance = (self.limit / 16).min(self.limit - cost);
        self.allowance.store(allowance, Ordering::Relaxed);
        let mut files = self.files();
        files.order_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
        let mut total = cost + allowance;
        for (path, metadata) in files {
            total = total.saturating_add(metadata.len().max(1).next_multiple_of(BLOCK));
            if total > self.limit {
                // Another process may have been first.
                let _ = fs::remove_file(path);
            }
        }
    }

    /// Its entries, and the drafts of writers that are at work or were killed.
    fn files(&self) -> Vec<(PathBuf, Metadata)> {
        let entries = self
            .folder()
            .filter(|folder| !folder.is_symlink())
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        let ours = entries.filter(|entry| {
            let name = entry.file_name().into_encoded_bytes();
            name.get(32) == Some(&b'.') && name[..32].iter().all(u8::is_ascii_hexdigit)
        });
        let files = ours.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)));
        files.filter(|(_, metadata)| !metadata.is_dir()).collect()
    }
}

/// Makes the user's folder and the cache's, but leaves those above them as open as usual.
fn make_private(folder: &Path) -> io::Result<()> {
    folder.ancestors().nth(2).map(fs::create_dir_all).transpose()?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    match folder.symlink_metadata()? {
        metadata if is_private(&metadata) => Ok(()),
        metadata if metadata.is_dir() && metadata.uid() == user() => {
            fs::set_permissions(folder, Permissions::from_mode(0o700))
        }
        _ => Err(io::Error::other("it is not a folder of this user's")),
    }
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn is_private(metadata: &Metadata) -> bool {
    metadata.uid() == user() && metadata.mode() & 0o022 == 0
}

/// `tempfile` adds the draft's name, which means nothing to the user.
fn without_path(error: &io::Error) -> String {
    error.to_string().split(" at path ").next().unwrap_or_default().into()
}
