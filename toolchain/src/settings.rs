//! What the user has said about NVIDIA's software and about devices.

use crate::text::{Bytes, word};
use crate::{Code, Diagnostic, Environment, Result};
use std::path::{Path, PathBuf};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(60);
/// Another rank may be compiling, or writing a checkpoint.
const PEER_TIMEOUT: Duration = Duration::from_secs(300);
/// The architectures that generated kernels declare.
const ARCHS: [&str; 4] = ["sm_60", "sm_80", "sm_90", "sm_90a"];
const MAX_SM_COUNT: usize = 1024;

/// Which file or folder to use for something optional.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    /// The best that can be found, if any.
    #[default]
    Search,
    /// None.
    Off,
    /// This one. It is an error if it cannot be used.
    Path(PathBuf),
}

impl Choice {
    /// Reads a setting: `off`, or a path.
    pub fn parse(value: impl AsRef<Path>) -> Self {
        match value.as_ref() {
            value if value.as_os_str().eq_ignore_ascii_case("off") => Self::Off,
            path => Self::Path(path.into()),
        }
    }

    fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Path(path) => Some(path),
            _ => None,
        }
    }
}

/// How much the command writes to standard error. The library writes only `auto`'s notice, and when
/// verbose, why it compiles a function again and any traces.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verbosity {
    /// Only errors.
    Quiet,
    /// Also warnings, and the notice that `auto` left the GPU.
    #[default]
    Normal,
    /// Also notes, and all the evidence.
    Verbose,
    /// Also [traces](crate::logging), such as the time of each compiler pass.
    Debug,
    /// Every diagnostic, as a [record](Diagnostic::from_record) for a parent process to read.
    Records,
}

impl Verbosity {
    /// Whether notes and all evidence are shown.
    pub fn is_verbose(self) -> bool {
        matches!(self, Self::Verbose | Self::Debug)
    }

    fn parse(text: &str) -> Option<Self> {
        match &*text.to_ascii_lowercase() {
            "off" | "error" => Some(Self::Quiet),
            "warn" | "warning" => Some(Self::Normal),
            "info" => Some(Self::Verbose),
            "debug" | "trace" => Some(Self::Debug),
            _ => None,
        }
    }
}

/// How a GPU chooses among the ways to compute a convolution or a matrix product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tuning {
    /// It times them, and takes the fastest that gives the right result.
    #[default]
    On,
    /// It takes the libraries' first suggestion that gives the right result, so that the choice is
    /// the same on every run with one GPU model and one version of each library.
    Deterministic,
    /// It tries nothing, loads no library, and uses the built-in kernels.
    Off,
}

impl Tuning {
    /// What `MINXLA_TUNE` and stored choices call it.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::On => "on",
            Self::Deterministic => "deterministic",
            Self::Off => "off",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        [Self::On, Self::Deterministic, Self::Off]
            .into_iter()
            .find(|it| it.name().eq_ignore_ascii_case(text))
    }
}

/// The settings that steer the toolchain.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `MINXLA_CUDA_ROOT`: installations whose pieces are preferred to all others.
    pub cuda_roots: Vec<PathBuf>,
    /// `MINXLA_DRIVER`: the driver library.
    pub driver: Option<PathBuf>,
    /// `MINXLA_PTXAS`.
    pub ptxas: Choice,
    /// `MINXLA_CUDNN`.
    pub cudnn: Choice,
    /// `MINXLA_NCCL`.
    pub nccl: Choice,
    /// `MINXLA_DEVICE_COUNT`: how many devices a client of several gets.
    pub device_count: Option<usize>,
    /// `MINXLA_PEER_TIMEOUT`: how long a rank waits for another.
    pub peer_timeout: Duration,
    /// `MINXLA_CACHE_DIR`.
    pub cache_dir: Choice,
    /// `MINXLA_CACHE_SIZE`, in bytes.
    pub cache_size: u64,
    /// `MINXLA_TIMEOUT`: how long ptxas or the driver's JIT may take over one kernel.
    pub timeout: Duration,
    /// `MINXLA_TUNE`.
    pub tuning: Tuning,
    /// `MINXLA_TUNE_BUDGET`: how long the trials for one problem may take.
    pub tuning_budget: Duration,
    /// `MINXLA_TUNE_DENY`: the candidates that are never used, or the starts of their names.
    pub denied: Vec<String>,
    /// `MINXLA_TUNE_FILE`: choices that were exported.
    pub tuning_file: Option<PathBuf>,
    /// `MINXLA_MEMORY_LIMIT`: the bytes that a device may hold.
    pub memory_limit: Option<usize>,
    /// `MINXLA_THREADS`: how many the CPU device uses.
    pub threads: Option<usize>,
    /// `MINXLA_OPT_LEVEL`: how hard ptxas and the driver's JIT optimise, unless as they like.
    pub opt_level: Option<u8>,
    /// `MINXLA_FUSION`: whether operations may share a kernel.
    pub fuses: bool,
    /// `MINXLA_MAX_ARCH`: the newest architecture, such as `sm_80`, whose instructions generated
    /// kernels may use.
    pub max_arch: Option<String>,
    /// `MINXLA_SM_COUNT`: the multiprocessors that plans assume, unless as many as the GPU has.
    pub sm_count: Option<usize>,
    /// `MINXLA_DUMP`: the folder in which each failure leaves a bundle.
    pub dump: Option<PathBuf>,
    /// `MINXLA_DUMP_DATA`: whether a bundle holds the user's arrays.
    pub dumps_data: bool,
    /// `MINXLA_LOG`.
    pub verbosity: Verbosity,
    /// The machine to search.
    pub environment: Environment,
}

impl Settings {
    /// The most that `MINXLA_THREADS` and `MINXLA_DEVICE_COUNT` can be.
    pub const MAX_THREADS: usize = 1024;
    /// A longer timeout is cut to this, which a bundle can record and a clock can add.
    pub const MAX_TIMEOUT: Duration = Duration::from_secs(1 << 32);

    /// The settings that the variables of `environment` hold.
    pub fn new(environment: Environment) -> Result<Self> {
        let choice = |name| environment.variable(name).map(Choice::parse).unwrap_or_default();
        let seconds = |text: &str| {
            let seconds = text.trim_end_matches('s').parse().ok().filter(|&it: &f64| it > 0.0)?;
            Duration::try_from_secs_f64(seconds).ok()
        };
        let folder = |text: &str| {
            Some(Path::new(text)).filter(|it| it.is_absolute() && it.is_dir()).map(drop)
        };
        read(&environment, "MINXLA_SYSROOT", "the absolute path of a folder", folder)?;
        let cache_size =
            read(&environment, "MINXLA_CACHE_SIZE", "a size such as 500M", Bytes::parse)?;
        let timeout = read(&environment, "MINXLA_TIMEOUT", "a number of seconds", seconds)?;
        let verbosity =
            read(&environment, "MINXLA_LOG", "off, warn, info or debug", Verbosity::parse)?;
        let tuning = read(&environment, "MINXLA_TUNE", "on, off or deterministic", Tuning::parse)?;
        let budget = read(&environment, "MINXLA_TUNE_BUDGET", "a number of seconds", seconds)?;
        let denied = environment.variable("MINXLA_TUNE_DENY").unwrap_or_default().to_string_lossy();
        let memory = read(&environment, "MINXLA_MEMORY_LIMIT", "a size such as 4G", Bytes::parse)?;
        let count =
            |text: &str| text.parse().ok().filter(|it| (1..=Self::MAX_THREADS).contains(it));
        let level = |text: &str| text.parse().ok().filter(|&it| it <= 3);
        let arch = |text: &str| Some(text.to_lowercase()).filter(|it| ARCHS.contains(&it.as_str()));
        let sm_count = |text: &str| text.parse().ok().filter(|it| (1..=MAX_SM_COUNT).contains(it));
        let switch = |name| {
            let parse = |text: &str| {
                ["off", "0", "on", "1"].iter().position(|it| it.eq_ignore_ascii_case(text))
            };
            read(&environment, name, "on or off", parse).map(|it| it.map(|position| position > 1))
        };
        Ok(Self {
            opt_level: read(&environment, "MINXLA_OPT_LEVEL", "a number from 0 to 3", level)?,
            fuses: switch("MINXLA_FUSION")?.unwrap_or(true),
            max_arch: read(&environment, "MINXLA_MAX_ARCH", "sm_60, sm_80, sm_90 or sm_90a", arch)?,
            sm_count: read(&environment, "MINXLA_SM_COUNT", "a number from 1 to 1024", sm_count)?,
            dump: environment.variable("MINXLA_DUMP").map(PathBuf::from),
            dumps_data: switch("MINXLA_DUMP_DATA")?.unwrap_or(false),
            memory_limit: memory.map(|size| size.0 as usize),
            threads: read(&environment, "MINXLA_THREADS", "a number from 1 to 1024", count)?,
            tuning: tuning.unwrap_or_default(),
            tuning_budget: budget.unwrap_or(Duration::from_secs(2)),
            denied: denied
                .split([',', ' '])
                .filter(|it| !it.is_empty())
                .map(str::to_lowercase)
                .collect(),
            tuning_file: environment.variable("MINXLA_TUNE_FILE").map(PathBuf::from),
            cuda_roots: environment.paths("MINXLA_CUDA_ROOT"),
            driver: environment.variable("MINXLA_DRIVER").map(PathBuf::from),
            ptxas: choice("MINXLA_PTXAS"),
            cudnn: choice("MINXLA_CUDNN"),
            nccl: choice("MINXLA_NCCL"),
            device_count: read(
                &environment,
                "MINXLA_DEVICE_COUNT",
                "a number from 1 to 1024",
                count,
            )?,
            peer_timeout: read(
                &environment,
                "MINXLA_PEER_TIMEOUT",
                "a number of seconds",
                seconds,
            )?
            .map_or(PEER_TIMEOUT, |it| it.min(Self::MAX_TIMEOUT)),
            cache_dir: choice("MINXLA_CACHE_DIR"),
            cache_size: cache_size.map_or(256 << 20, |size| size.0),
            timeout: timeout.unwrap_or(TIMEOUT),
            verbosity: verbosity.unwrap_or_default(),
            environment,
        })
    }

    /// Those that are not the default and mean the same on any machine, as variables.
    pub fn portable(&self) -> Vec<(&'static str, String)> {
        let off = |is_off: bool| is_off.then(|| "off".into());
        let all = [
            ("MINXLA_PTXAS", off(self.ptxas == Choice::Off)),
            ("MINXLA_CUDNN", off(self.cudnn == Choice::Off)),
            ("MINXLA_FUSION", off(!self.fuses)),
            ("MINXLA_MAX_ARCH", self.max_arch.clone()),
            ("MINXLA_SM_COUNT", self.sm_count.map(|it| it.to_string())),
            ("MINXLA_OPT_LEVEL", self.opt_level.map(|it| it.to_string())),
            ("MINXLA_TUNE", (self.tuning != Tuning::On).then(|| self.tuning.name().into())),
            ("MINXLA_TUNE_DENY", (!self.denied.is_empty()).then(|| self.denied.join(","))),
            (
                "MINXLA_TIMEOUT",
                (self.timeout != TIMEOUT).then(|| self.timeout.as_secs_f64().to_string()),
            ),
            ("MINXLA_MEMORY_LIMIT", self.memory_limit.map(|it| it.to_string())),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// Checks each path that was given, whether or not its piece will be needed.
    pub fn check(&self) -> Result<()> {
        let pieces = [
            ("MINXLA_PTXAS", &self.ptxas),
            ("MINXLA_CUDNN", &self.cudnn),
            ("MINXLA_NCCL", &self.nccl),
        ];
        for (setting, choice) in pieces {
            choice.path().map(|path| exists(setting, path)).transpose()?;
        }
        let is_known = |name: &&String| {
            ["cudnn", "cublas", "builtin"].map(Some).contains(&name.split(':').next())
        };
        if let Some(name) = self.denied.iter().find(|name| !is_known(name)) {
            return Err(invalid(
                "MINXLA_TUNE_DENY",
                name,
                "which does not start with cudnn, cublas or builtin",
            ));
        }
        match self.cache_dir.path().filter(|path| path.exists() && !path.is_dir()) {
            Some(path) => Err(invalid("MINXLA_CACHE_DIR", path, "which is no folder")),
            None => Ok(()),
        }
    }
}

fn read<T>(
    environment: &Environment,
    setting: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = environment.variable(setting) else { return Ok(None) };
    let parsed = value.to_str().and_then(|text| parse(text.trim()));
    parsed.map(Some).ok_or_else(|| invalid(setting, value, &format!("and must be {expected}")))
}

pub(crate) fn exists(setting: &str, path: &Path) -> Result<()> {
    if path.exists() { Ok(()) } else { Err(invalid(setting, path, "which does not exist")) }
}

pub(crate) fn invalid(setting: &str, value: impl AsRef<Path>, why: &str) -> Diagnostic {
    Diagnostic::new(Code::SettingInvalid, format!("{setting} is {}, {why}", word(value)))
        .with_fix(format!("correct it, or `unset {setting}`"))
}
