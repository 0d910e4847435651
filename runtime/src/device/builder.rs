//! Chooses and opens a device.

use super::{Device, Machine, PtxMachine};
use crate::backend::cpu::Cpu;
use crate::backend::cuda::Cuda;
use crate::backend::{Backend, Findings};
use crate::tuner::{Choices, Tuner};
use crate::{Code, Diagnostic, Result, Severity, Tuning};
use minxla_compiler::GpuInfo;
use minxla_ptx::Target;
use minxla_toolchain::{Choice, Environment, Settings, Verbosity, logging};
use std::ffi::c_void;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// What `sim` simulates unless it is told: an H100.
const DEFAULT_SIM_TARGET: Target = Target(90);

/// The settings of a [`Device`]. Each starts as its environment variable has it.
#[derive(Clone, Debug)]
#[must_use]
pub struct DeviceBuilder {
    name: String,
    settings: Result<Settings>,
    /// The address of the host program's `CUstream`.
    stream: Option<usize>,
    /// The numbers of the GPUs to open, unless all.
    gpus: Option<Vec<u32>>,
}

/// What a device's name asks for.
#[derive(Debug, PartialEq)]
enum DeviceKind {
    Auto,
    Cuda(u32),
    Cpu,
    Sim(Target),
}

impl DeviceKind {
    fn parse(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().split(':').collect::<Vec<_>>()[..] {
            ["auto"] => Some(Self::Auto),
            ["cuda"] => Some(Self::Cuda(0)),
            ["cuda", number] => number.parse().ok().map(Self::Cuda),
            ["cpu"] => Some(Self::Cpu),
            ["sim"] => Some(Self::Sim(DEFAULT_SIM_TARGET)),
            ["sim", target] => {
                Target::parse(target).filter(|&it| it >= Target::OLDEST).map(Self::Sim)
            }
            _ => None,
        }
    }
}

impl DeviceBuilder {
    pub(super) fn new() -> Self {
        let environment = Environment::current();
        let name = environment
            .variable("MINXLA_DEVICE")
            .map_or("auto".into(), |name| name.to_string_lossy().into());
        Self { name, settings: Settings::new(environment), stream: None, gpus: None }
    }

    /// `MINXLA_DEVICE`: `cuda[:N]`, `cpu`, `sim[:sm_NN]`, or `auto` for a GPU if there is one and
    /// else the CPU.
    pub fn name(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// Queues all work on the program's own `CUstream`, so that it is in order with the program's.
    /// The device must be [named](Self::name) `cuda` or `cuda:N`. `CU_STREAM_PER_THREAD` is refused,
    /// since it is another stream on each thread.
    ///
    /// # Safety
    ///
    /// The stream must belong to the primary context of that GPU, as those of the CUDA runtime and of
    /// cudarc do. It must outlive the device, its arrays and its compiled functions, and must not be
    /// under capture while they are used.
    pub unsafe fn stream(self, stream: *mut c_void) -> Self {
        Self { stream: Some(stream.expose_provenance()), ..self }
    }

    /// `MINXLA_MEMORY_LIMIT`: the bytes that it may hold. Past that, work fails with
    /// [`Code::OutOfMemory`]. Unless this is set, the limit is the memory that there is.
    pub fn memory_limit(self, bytes: usize) -> Self {
        self.with(|settings| settings.memory_limit = Some(bytes))
    }

    /// `MINXLA_THREADS`: how many threads the CPU device uses, from 1 to 1024. Unless this is set,
    /// it has one for each core.
    pub fn threads(self, count: usize) -> Self {
        self.with(|settings| settings.threads = Some(count))
            .require((1..=Settings::MAX_THREADS).contains(&count), "threads must be from 1 to 1024")
    }

    /// `MINXLA_CUDA_ROOT`: installations whose pieces are preferred to all others.
    pub fn cuda_roots(self, roots: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.with(|settings| settings.cuda_roots = roots.into_iter().map(Into::into).collect())
    }

    /// `MINXLA_DRIVER`: the driver library, or its folder.
    pub fn driver(self, path: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.driver = Some(path.into()))
    }

    /// `MINXLA_PTXAS`: a ptxas or its folder, or `off` for the driver's JIT.
    pub fn ptxas(self, path: impl AsRef<Path>) -> Self {
        self.with(|settings| settings.ptxas = Choice::parse(path))
    }

    /// `MINXLA_CUDNN`: cuDNN's main library or its folder, or `off` for the built-in kernels.
    pub fn cudnn(self, path: impl AsRef<Path>) -> Self {
        self.with(|settings| settings.cudnn = Choice::parse(path))
    }

    /// `MINXLA_NCCL`: NCCL's library or its folder, or `off` for collectives that go through the host.
    pub fn nccl(self, path: impl AsRef<Path>) -> Self {
        self.with(|settings| settings.nccl = Choice::parse(path))
    }

    /// `MINXLA_PEER_TIMEOUT`: how long a GPU waits for another in a collective.
    pub fn peer_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.peer_timeout = timeout.min(Settings::MAX_TIMEOUT))
            .require(!timeout.is_zero(), "peer_timeout must be more than zero")
    }

    /// `MINXLA_DEVICE_COUNT`: how many devices [`open_all`](Self::open_all) gives, from 1 to 1024. Unless this
    /// is set, that is every GPU, or one CPU or simulator.
    pub fn count(self, count: usize) -> Self {
        self.with(|settings| settings.device_count = Some(count))
            .require((1..=Settings::MAX_THREADS).contains(&count), "count must be from 1 to 1024")
    }

    /// The numbers of the only GPUs that [`open_all`](Self::open_all) may give.
    pub fn gpus(self, numbers: impl IntoIterator<Item = u32>) -> Self {
        Self { gpus: Some(numbers.into_iter().collect()), ..self }
    }

    /// `MINXLA_CACHE_DIR`: the folder of the disk cache, or `off`.
    pub fn cache_dir(self, path: impl AsRef<Path>) -> Self {
        self.with(|settings| settings.cache_dir = Choice::parse(path))
    }

    /// `MINXLA_CACHE_SIZE`: the bytes that the disk cache may take.
    pub fn cache_size(self, bytes: u64) -> Self {
        self.with(|settings| settings.cache_size = bytes)
    }

    /// `MINXLA_TIMEOUT`: how long ptxas or the driver's JIT may take over one kernel.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.timeout = timeout.min(Settings::MAX_TIMEOUT))
            .require(!timeout.is_zero(), "timeout must be more than zero")
    }

    /// `MINXLA_TUNE`: how convolutions and matrix products are chosen.
    pub fn tuning(self, tuning: Tuning) -> Self {
        self.with(|settings| settings.tuning = tuning)
    }

    /// `MINXLA_TUNE_BUDGET`: how long the trials for one of them may take. With `Duration::MAX`,
    /// even the engines that a library ranks low are tried.
    pub fn tuning_budget(self, budget: Duration) -> Self {
        self.with(|settings| settings.tuning_budget = budget)
    }

    /// `MINXLA_TUNE_DENY`: candidates that are never used, such as `cudnn:28` or all of `cublas`.
    pub fn tuning_deny(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(|settings| {
            settings.denied = names.into_iter().map(|name| name.as_ref().to_lowercase()).collect()
        })
    }

    /// `MINXLA_TUNE_FILE`: choices from [`Device::export_tuning`], to use without any trial.
    pub fn tuning_file(self, path: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.tuning_file = Some(path.into()))
    }

    /// `MINXLA_OPT_LEVEL`: how hard ptxas and the driver's JIT optimise, from 0 to 3.
    pub fn opt_level(self, level: u8) -> Self {
        self.with(|settings| settings.opt_level = Some(level))
            .require(level <= 3, "opt_level must be from 0 to 3")
    }

    /// `MINXLA_FUSION`: whether operations may share a kernel. Turning it off is for finding bugs.
    pub fn fusion(self, fuses: bool) -> Self {
        self.with(|settings| settings.fuses = fuses)
    }

    /// `MINXLA_DUMP`: a folder in which each failure leaves a bundle for a bug report. Every call then
    /// waits for the device.
    pub fn dump(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.dump = Some(folder.into()))
    }

    /// `MINXLA_DUMP_DATA`: whether a bundle holds the program's inputs and constants. Every call then
    /// copies its inputs to the host.
    pub fn dump_data(self, dumps_data: bool) -> Self {
        self.with(|settings| settings.dumps_data = dumps_data)
    }

    /// `MINXLA_LOG=off`: leaves out the line on standard error that says why `auto` found no GPU.
    /// The reason is among the device's [findings](Device::findings) either way.
    pub fn quiet(self, quiet: bool) -> Self {
        self.with(|settings| match settings.verbosity {
            _ if quiet => settings.verbosity = Verbosity::Quiet,
            Verbosity::Quiet => settings.verbosity = Verbosity::Normal,
            _ => {}
        })
    }

    /// The simulator, with the plans of `gpu`.
    pub(crate) fn simulating(self, gpu: GpuInfo) -> Self {
        self.name(&format!("sim:{}", gpu.target)).with(|settings| {
            settings.sm_count = Some(gpu.sm_count);
            settings.max_arch = Some(gpu.newest.arch().to_string());
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        if let Ok(settings) = &mut self.settings {
            change(settings);
        }
        self
    }

    /// Makes opening fail with `rule` unless it `holds`. The first mistake is the one reported.
    fn require(mut self, holds: bool, rule: &str) -> Self {
        if !holds && self.settings.is_ok() {
            self.settings =
                Err(Diagnostic::new(Code::SettingInvalid, format!("a device's {rule}")));
        }
        self
    }

    fn kind(&self) -> Result<DeviceKind> {
        DeviceKind::parse(&self.name).ok_or_else(|| {
            Diagnostic::new(
                Code::SettingInvalid,
                format!("there is no device called `{}`", self.name),
            )
            .with_fix("use auto, cuda, cuda:N, cpu, sim, or sim:sm_NN with NN at least 60")
        })
    }

    /// The number of the GPU that it names, if it names one.
    pub(crate) fn gpu(&self) -> Result<Option<u32>> {
        match self.kind()? {
            DeviceKind::Cuda(number) => Ok(Some(number)),
            DeviceKind::Auto | DeviceKind::Cpu | DeviceKind::Sim(_) => Ok(None),
        }
    }

    /// Opens every usable GPU, or only the one of a name like `cuda:1`. The CPU or the simulator is opened
    /// [`count`](Self::count) times, so that a program for several devices runs anywhere. Those share the cores.
    pub fn open_all(self) -> Result<Vec<Device>> {
        let count = self.settings.as_ref().map_err(Clone::clone)?.device_count;
        let this = self.with(|settings| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            settings.threads = settings.threads.or(count.map(|count| (cores / count).max(1)));
        });
        let first = this.clone().open()?;
        let Some(present) = first.ptx().ok().and_then(|ptx| ptx.backend.gpu_count()) else {
            let others = (1..count.unwrap_or(1)).map(|_| this.clone().name(first.name()).open());
            return [Ok(first.clone())].into_iter().chain(others).collect();
        };

        let is_one = this.name.contains(':') || this.stream.is_some();
        let names = match &this.gpus {
            _ if is_one => vec![first.name().into()],
            Some(numbers) => numbers.iter().map(|number| format!("cuda:{number}")).collect(),
            None => Vec::from_iter((0..present).map(|number| format!("cuda:{number}"))),
        };
        let mut devices = Vec::new();
        for name in names {
            if Some(devices.len()) == count {
                break;
            }
            match if name == first.name() {
                Ok(first.clone())
            } else {
                this.clone().name(&name).open()
            } {
                Ok(device) => devices.push(device),
                Err(error) if this.gpus.is_some() => return Err(error),
                Err(error) => first.add_finding(
                    error.with_consequence("leaving it out").with_severity(Severity::Warning),
                ),
            }
        }
        if devices.len() < count.unwrap_or(1) {
            let message = format!(
                "{} devices are asked for, and `{}` has {}",
                count.unwrap_or(1),
                this.name,
                devices.len()
            );
            return Err(Diagnostic::new(Code::SettingInvalid, message)
                .with_fix("ask for fewer, or try the program on as many of the device cpu"));
        }
        Ok(devices)
    }

    /// Opens the device.
    pub fn open(self) -> Result<Device> {
        let kind = self.kind()?;
        let settings = self.settings?;
        logging::install(settings.verbosity);
        // The file is read whatever the device, so that a wrong path shows on every machine.
        let shipped = match &settings.tuning_file {
            Some(path) => Choices::read(path)?,
            None => Choices::default(),
        };
        if self.stream.is_some() && !matches!(kind, DeviceKind::Cuda(_)) {
            let message = format!("the device `{}` cannot use a CUDA stream", self.name);
            let fix = "name the stream's GPU, as cuda:N";
            return Err(Diagnostic::new(Code::SettingInvalid, message).with_fix(fix));
        }

        let findings = Findings::default();
        let named = |cuda: Cuda| -> (String, Arc<dyn Backend>) {
            (format!("cuda:{}", cuda.number()), Arc::new(cuda))
        };
        let gpu = match kind {
            DeviceKind::Cuda(number) => {
                Some(named(Cuda::open(&settings, Some(number), self.stream, &findings)?))
            }
            DeviceKind::Auto => first_usable_gpu(&settings, &findings)?.map(named),
            DeviceKind::Sim(target) => {
                Some((format!("sim:{target}"), simulator(target, &settings)?))
            }
            DeviceKind::Cpu => None,
        };
        let (name, machine) = match gpu {
            Some((name, backend)) => {
                let tuner = Tuner::new(&backend, settings.clone(), shipped, &findings);
                (
                    name,
                    Machine::Ptx(Box::new(PtxMachine {
                        backend,
                        tuner,
                        loaded: Default::default(),
                    })),
                )
            }
            None => ("cpu".into(), Machine::Cpu(Arc::new(Cpu::new(&settings)))),
        };
        Ok(Device::new(name, machine, findings, settings))
    }
}

/// The GPU that `auto` gets. If there is none, it says why, and the CPU is used.
fn first_usable_gpu(settings: &Settings, findings: &Findings) -> Result<Option<Cuda>> {
    let error = match Cuda::open(settings, None, None, findings) {
        Ok(cuda) => return Ok(Some(cuda)),
        Err(error) => error,
    };
    if blames_a_setting(settings, error.code()) {
        return Err(error);
    }
    if settings.verbosity != Verbosity::Quiet {
        let notice = format!("minxla: using the CPU: {} [{}]", error.message(), error.code());
        // With standard error closed there is nobody to tell.
        let _ = writeln!(std::io::stderr(), "{notice}");
    }
    findings.add(error.with_severity(Severity::Note));
    Ok(None)
}

#[cfg(feature = "sim")]
fn simulator(target: Target, settings: &Settings) -> Result<Arc<dyn Backend>> {
    Ok(Arc::new(crate::backend::sim::Simulator::new(target, settings)))
}

#[cfg(not(feature = "sim"))]
fn simulator(_: Target, _: &Settings) -> Result<Arc<dyn Backend>> {
    Err(Diagnostic::new(Code::SettingInvalid, "this program was built without the simulator")
        .with_fix("use the device cpu, or turn on minxla's feature `sim`"))
}

/// Whether an error of this kind means that a setting points at nothing usable.
fn blames_a_setting(settings: &Settings, code: Code) -> bool {
    match code {
        Code::SettingInvalid => true,
        Code::DriverStub | Code::DriverTooOld => settings.driver.is_some(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_whole_or_not_at_all() {
        assert_eq!(DeviceKind::parse(" CUDA "), Some(DeviceKind::Cuda(0)));
        assert_eq!(DeviceKind::parse("cuda:3"), Some(DeviceKind::Cuda(3)));
        assert_eq!(DeviceKind::parse("sim:sm_61"), Some(DeviceKind::Sim(Target(61))));
        for name in ["", "gpu", "cuda:", "cuda:-1", "cuda:0:1", "cpu:0", "sim:sm_52"] {
            assert_eq!(DeviceKind::parse(name), None, "{name}");
        }
    }
}
