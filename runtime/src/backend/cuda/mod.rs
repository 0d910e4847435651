//! An NVIDIA GPU as a device.

mod api;
mod assembler;
mod bound;
mod capture;
mod conditional;
mod cublas;
mod cudnn;
mod deadline;
mod driver;
mod features;
mod gpu;
mod graph;
mod handles;
mod hopper;
mod libraries;
mod link;
mod memory;
mod module;
mod roofline;
mod status;
mod timeline;
mod transfer;
mod wgmma;

pub use cublas::check_cublas;
pub(crate) use cudnn::Cudnn;
pub use cudnn::{describe as for_cudnn, describe_attention as attention_for_cudnn};
pub use driver::{Driver, Identity};
pub(crate) use gpu::Gpu;
pub(crate) use link::{Flight, Link};

use super::{
    Backend, Cubins, Event, Findings, Function, KernelSource, Memory, Pool, Queued, QueuedStep,
    Recording, Roofline, Sink, Stream, Tunable, Writer,
};
use crate::{Code, Diagnostic, Result, Severity};
use assembler::Assemblers;
use minxla_compiler::GpuInfo;
use minxla_ptx::{Feature, StepDown, Target};
use minxla_toolchain::Settings;
use minxla_toolchain::cache::Cache;
use std::ops::Range;
use std::sync::{Arc, Mutex, Once, OnceLock};
use std::time::Instant;
use timeline::Timeline;
use transfer::Transfers;

/// `CU_STREAM_PER_THREAD`
const PER_THREAD_STREAM: usize = 2;

/// Starting the driver may take this many of the timeouts that one kernel has.
const START_TIMEOUTS: u32 = 3;

/// The CUDA backend. ptxas and the libraries are looked for when they are first needed.
pub(crate) struct Cuda {
    gpu: Arc<Gpu>,
    pool: Pool,
    timeline: Timeline,
    transfers: Transfers,
    assemblers: OnceLock<Result<Assemblers>>,
    wgmma_vetted: Once,
    /// The lowest that it has stepped down, if it has.
    last_step: Mutex<Option<StepDown>>,
    cudnn: OnceLock<Result<Option<Cudnn>>>,
    cublas: OnceLock<Result<Option<cublas::Cublas>>>,
    setters: OnceLock<Result<conditional::Setters>>,
    settings: Settings,
    cache: Arc<Cache>,
    findings: Findings,
}

impl Cuda {
    /// Opens the GPU numbered `number`, or with no number the first that can be used. `stream` is
    /// the address of the host program's stream on it, if that is to be used.
    pub fn open(
        settings: &Settings,
        number: Option<u32>,
        stream: Option<usize>,
        findings: &Findings,
    ) -> Result<Self> {
        if stream == Some(PER_THREAD_STREAM) {
            let message = "the per-thread default stream cannot order the work of several threads";
            return Err(Diagnostic::new(Code::SettingInvalid, message)
                .with_fix("create a stream, and pass that"));
        }
        let limit = settings.timeout.saturating_mul(START_TIMEOUTS);
        let overdue = || {
            Diagnostic::new(Code::LibraryHung, format!("the driver did not start in {limit:?}"))
                .with_fix("if `nvidia-smi` hangs too, reboot; otherwise raise MINXLA_TIMEOUT")
        };
        let open = {
            let settings = settings.clone();
            let findings = findings.clone();
            move || open_gpu(&settings, number, &findings)
        };
        let mut gpu = deadline::within(limit, overdue, open)?;
        if let Some(address) = stream {
            gpu.stream = std::ptr::with_exposed_provenance_mut(address);
        }
        let gpu = Arc::new(gpu);
        Ok(Self {
            pool: Pool::new(gpu.clone(), settings.memory_limit),
            timeline: Timeline::new(&gpu),
            transfers: Transfers::new(&gpu),
            gpu,
            assemblers: OnceLock::new(),
            wgmma_vetted: Once::new(),
            last_step: Mutex::default(),
            cudnn: OnceLock::new(),
            cublas: OnceLock::new(),
            setters: OnceLock::new(),
            settings: settings.clone(),
            cache: Arc::new(Cache::new(settings)),
            findings: findings.clone(),
        })
    }

    /// The `N` of `cuda:N`.
    pub fn number(&self) -> u32 {
        self.gpu.identity.number
    }

    fn assemblers(&self) -> Result<&Assemblers> {
        deadline::may_call()?;
        let find = || Assemblers::find(&self.gpu, &self.settings, &self.cache, &self.findings);
        self.assemblers.get_or_init(find).as_ref().map_err(Clone::clone)
    }
}

fn open_gpu(settings: &Settings, number: Option<u32>, findings: &Findings) -> Result<Gpu> {
    use minxla_toolchain::driver::{adopt, survey, with_runner_up};
    settings.check()?;
    let mut survey = survey(settings)?;
    let driver = adopt(&mut survey, settings, |library| Driver::load(library, settings))?;
    let driver = Arc::new(driver);
    let passed_over = survey.findings();
    let gpus = driver.start().map_err(|error| with_runner_up(&survey, error));
    match gpus.and_then(|gpus| Gpu::choose(&driver, &gpus, number, findings)) {
        Ok(gpu) => {
            findings.extend(passed_over);
            Ok(gpu)
        }
        // There will be no device to hold the warnings about other drivers, which may be the cause.
        Err(error) => {
            let warnings = passed_over.iter().filter(|it| it.severity() != Severity::Note);
            Err(warnings.map(Diagnostic::in_brief).fold(error, Diagnostic::with_evidence))
        }
    }
}

impl Memory for Cuda {
    fn describe(&self) -> String {
        let Identity { number, name, target, .. } = &self.gpu.identity;
        let version = self.gpu.driver.version;
        let assembler = self.assemblers().map_or("no assembler".into(), Assemblers::describe);
        format!("cuda:{number} ({name}, {target}, CUDA {version} driver, {assembler})")
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    fn uploader(&self, bytes: usize) -> Writer {
        if self.transfers.overlaps(bytes) { Writer::OverlappedUpload } else { Writer::Upload }
    }

    fn upload(&self, address: u64, bytes: &[u8], after: Event) -> Result<Event> {
        self.transfers.upload(address, bytes, &self.timeline, after)?;
        self.record()
    }

    fn download(&self, address: u64, bytes: usize, after: Event, sink: Sink) -> Result<()> {
        self.transfers.download(address, bytes, &self.timeline, after, sink)
    }

    fn copy(&self, to: u64, from: u64, bytes: usize, _: Event) -> Result<Event> {
        let gpu = &self.gpu;
        // SAFETY: it touches only device memory, and the stream is live.
        gpu.call(|api| unsafe { api.cuMemcpyDtoDAsync_v2(to, from, bytes, gpu.stream) })?;
        self.record()
    }

    fn wait_for_default_stream(&self) -> Result<()> {
        // SAFETY: null names the legacy default stream, which is always live.
        self.gpu.call(|api| unsafe { api.cuStreamSynchronize(std::ptr::null_mut()) })
    }
}

impl Stream for Cuda {
    fn record(&self) -> Result<Event> {
        // With no event, nothing else could be told to wait for the work so far.
        self.timeline.record().or_else(|_| self.synchronize().map(|()| Event::default()))
    }

    fn has_reached(&self, event: Event) -> Result<bool> {
        self.timeline.has_reached(event)
    }

    fn wait(&self, event: Event) -> Result<()> {
        self.timeline.wait(event)
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.synchronize()
    }

    fn time_each(
        &self,
        count: usize,
        queue: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<Vec<Range<Instant>>> {
        timeline::time_each(&self.gpu, count, queue)
    }
}

impl Backend for Cuda {
    fn target(&self) -> Target {
        self.gpu.identity.target
    }

    fn info(&self) -> GpuInfo {
        self.current_info()
    }

    fn load(&self, source: KernelSource) -> Result<Box<dyn Function>> {
        let KernelSource { ptx, entry, geometry, tensor_maps, is_generated } = source;
        let assemblers = self.assemblers()?;
        let loaded = self.pool.with_room("a kernel", || assemblers.load(ptx, entry, geometry));
        if is_generated && let Err(error) = &loaded {
            self.note_load_failure(assemblers, ptx, error);
        }
        let mut module = loaded?;
        module.tensor_maps = tensor_maps.to_vec();
        module.waits_for_earlier_kernels = is_generated && ptx.contains("griddepcontrol.wait");
        module.is_our_wgmma = is_generated && Feature::of_module(ptx) == Some(Feature::Wgmma);
        Ok(Box::new(module))
    }

    fn record_launches(&self, launches: &[Queued]) -> Result<Option<Box<dyn Recording>>> {
        let record = || graph::CudaGraph::new(&self.gpu, launches);
        Ok(Some(Box::new(self.pool.with_room("a CUDA graph", record)?)))
    }

    fn record_control(
        &self,
        step: &QueuedStep,
        max_iterations: u32,
    ) -> Result<Option<Box<dyn Recording<QueuedStep>>>> {
        let Some(graph) = self.record_conditional(step, max_iterations)? else { return Ok(None) };
        Ok(Some(Box::new(graph)))
    }

    fn tunable(&self) -> Option<&dyn Tunable> {
        Some(self)
    }

    fn offer(&self, cubins: &Arc<Cubins>) {
        if let Ok(assemblers) = self.assemblers() {
            assemblers.offer(cubins);
        }
    }

    fn cubin(&self, ptx: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.assemblers()?.cubin(ptx))
    }

    fn gpu_count(&self) -> Option<usize> {
        Some(self.gpu.count)
    }

    fn link(&self) -> Result<Option<Link>> {
        self.open_link()
    }

    fn roofline(&self) -> Option<Roofline> {
        roofline::of(&self.gpu).ok()
    }
}
