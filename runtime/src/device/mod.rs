//! The public [`Device`], which joins a backend to the executor, the autotuner and bundles.

mod builder;
mod cache;
mod compile;
mod profile;
mod watch;

pub use builder::DeviceBuilder;
pub(crate) use cache::{Footprint, ProgramCache};
pub(crate) use compile::SharedPlans;
pub use profile::{Profile, Profiling};

use crate::backend::cpu::Cpu;
use crate::backend::{Backend, Buffer, Findings, Memory, MemoryUsage, Roofline};
use crate::bundle::Dump;
use crate::executor::{LoadedKernels, Profiler};
use crate::tuner::{Choices, Tuner};
use crate::{Code, Diagnostic, Result};
use minxla_compiler::{GpuInfo, Graph, Literal};
use minxla_toolchain::{Settings, Verbosity};
use std::fmt;
use std::sync::{Arc, OnceLock};

/// A GPU, the CPU, or a simulated GPU. Clones are the same device; two that were opened apart are
/// not.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    /// The name that would open it, such as `cuda:0`.
    name: String,
    machine: Machine,
    findings: Findings,
    /// The graphs that it has compiled. A jitted function also keeps its own.
    compiled: ProgramCache<Graph, Arc<compile::Cached>>,
    settings: Settings,
    dump: Option<Dump>,
    profiler: Arc<Profiler>,
    /// That of the CPU, once a profile has needed it.
    measured_roofline: OnceLock<Option<Roofline>>,
}

/// What does a device's work.
enum Machine {
    Ptx(Box<PtxMachine>),
    Cpu(Arc<Cpu>),
}

/// A GPU or the simulator, with its autotuner.
pub(crate) struct PtxMachine {
    pub backend: Arc<dyn Backend>,
    pub tuner: Tuner,
    loaded: LoadedKernels,
}

impl Device {
    /// Opens `auto`, `cuda`, `cuda:N`, `cpu`, `sim` or `sim:sm_NN`, with the environment's settings.
    pub fn open(name: &str) -> Result<Self> {
        Self::builder().name(name).open()
    }

    /// Starts from the environment's settings, for a device with some of its own.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::new()
    }

    /// The device of arrays that are tied to none. It is opened once, as the environment says.
    pub fn global() -> Result<Self> {
        static GLOBAL: OnceLock<Result<Device>> = OnceLock::new();
        GLOBAL.get_or_init(|| Self::builder().open()).clone()
    }

    /// The warnings and notes so far, such as why a ptxas or cuDNN is not being used, or why each
    /// [`jit`](crate::jit) last compiled again.
    pub fn findings(&self) -> Vec<Diagnostic> {
        self.0.findings.all()
    }

    /// What it has chosen so far for convolutions and matrix products, as the text of a file for
    /// [`DeviceBuilder::tuning_file`].
    pub fn export_tuning(&self) -> String {
        self.choices().to_string()
    }

    /// How much of its memory minxla has.
    pub fn memory(&self) -> MemoryUsage {
        self.store().pool().usage()
    }

    /// Gives back the memory that it keeps for reuse, and forgets what it has compiled for work
    /// outside [`jit`](crate::jit).
    pub fn release_memory(&self) {
        self.0.compiled.clear();
        self.store().pool().release();
    }

    /// Waits for all the work that has been started on it, and reports any fault in that.
    pub fn synchronize(&self) -> Result<()> {
        self.store().synchronize()
    }

    fn new(name: String, machine: Machine, findings: Findings, settings: Settings) -> Self {
        let compiled = ProgramCache::default();
        let dump = Dump::new(&settings);
        Self(Arc::new(Inner {
            name,
            machine,
            findings,
            compiled,
            settings,
            dump,
            profiler: Arc::default(),
            measured_roofline: OnceLock::new(),
        }))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    /// The GPU that it is or simulates, unless it is the CPU.
    pub(crate) fn gpu(&self) -> Option<GpuInfo> {
        self.ptx().ok().map(|ptx| ptx.backend.info())
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn add_finding(&self, finding: Diagnostic) {
        self.0.findings.add(finding);
    }

    pub(crate) fn verbosity(&self) -> Verbosity {
        self.0.settings.verbosity
    }

    pub(crate) fn note_recompile(&self, note: Diagnostic) {
        if self.verbosity().is_verbose() {
            note.show(self.verbosity());
        } else {
            // For a host program that has a logger of its own.
            log::debug!("{}", note.in_brief());
        }
        self.0.findings.update(note);
    }

    pub(crate) fn choices(&self) -> Choices {
        match &self.0.machine {
            Machine::Ptx(ptx) => ptx.tuner.choices(),
            Machine::Cpu(_) => Choices::default(),
        }
    }

    /// What runs PTX for it.
    pub(crate) fn ptx(&self) -> Result<&PtxMachine> {
        match &self.0.machine {
            Machine::Ptx(ptx) => Ok(ptx),
            Machine::Cpu(_) => {
                Err(Diagnostic::new(Code::SettingInvalid, "the cpu device runs no PTX")
                    .with_fix("use the device cuda or sim"))
            }
        }
    }

    /// Its memory.
    pub(crate) fn store(&self) -> Arc<dyn Memory> {
        match &self.0.machine {
            Machine::Ptx(ptx) => ptx.backend.clone(),
            Machine::Cpu(cpu) => cpu.clone(),
        }
    }

    pub(crate) fn holds(&self, buffer: &Buffer) -> bool {
        buffer.is_in(&self.store())
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        Buffer::holding(self.store(), bytes)
    }

    /// A buffer that holds `literal`. The CPU uses the bytes of a file where they are, if they are aligned.
    pub(crate) fn adopt(&self, literal: Literal) -> Result<Buffer> {
        let (store, bytes) = (self.store(), literal.bytes());
        let address = bytes.as_ptr().expose_provenance();
        let is_aligned = address.is_multiple_of(literal.ty().dtype.bytes());
        if literal.is_shared() && store.is_on_host() && is_aligned && !bytes.is_empty() {
            return Ok(Buffer::borrowed(store, address as u64, bytes.len(), Box::new(literal)));
        }
        self.upload(bytes)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.store().describe())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
