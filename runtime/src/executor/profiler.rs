//! Times each launch of a device's runs, while a profile is being taken.

use super::frame::{Frame, Queue};
use crate::backend::Memory;
use crate::{DType, Precision, Result, lock};
use minxla_compiler::Source;
use minxla_compiler::plan::{Launch, Plan, Step};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

/// A profile takes no more launches than this, which bounds its memory.
const MAX_SPANS: usize = 1 << 20;
/// A GPU gets this many launches between two waits, so that it seldom waits for the host.
const MAX_HELD_LAUNCHES: usize = 256;

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Span {
    /// The kernel's name in its plan.
    pub name: String,
    /// The line that its main work comes from.
    pub source: Source,
    /// When the device ran it.
    pub time: Range<Instant>,
    /// The sizes of all that it reads and all that it writes.
    pub bytes: usize,
    /// The products that its contractions sum.
    pub multiply_adds: usize,
    /// The type that it multiplies in, and how exactly.
    pub arithmetic: (DType, Precision),
}

/// The launches of one profile.
#[derive(Clone, Default)]
pub(crate) struct Spans {
    pub kept: Vec<Span>,
    /// How many more there were.
    pub dropped: usize,
}

/// Several profiles may be taken at once. Each gets every launch from its start to its end.
#[derive(Default)]
pub(crate) struct Profiler {
    takers: AtomicUsize,
    spans: Mutex<Spans>,
}

impl Profiler {
    pub fn is_on(&self) -> bool {
        self.takers.load(Ordering::Relaxed) > 0
    }

    /// Returns how many launches there have been for other profiles.
    pub fn start(&self) -> usize {
        let spans = lock(&self.spans);
        self.takers.fetch_add(1, Ordering::Relaxed);
        spans.kept.len()
    }

    /// The launches since [`start`](Self::start) returned `first`.
    pub fn stop(&self, first: usize) -> Spans {
        let mut spans = lock(&self.spans);
        let is_last = self.takers.fetch_sub(1, Ordering::Relaxed) == 1;
        let mut own = if is_last { std::mem::take(&mut *spans) } else { spans.clone() };
        own.kept.drain(..first);
        own
    }

    fn add(&self, span: Span) {
        let mut spans = lock(&self.spans);
        if !self.is_on() {
            return;
        }
        if spans.kept.len() < MAX_SPANS {
            spans.kept.push(span);
        } else {
            spans.dropped += 1;
        }
    }
}

/// Passes launches on to another queue one by one, each between two readings of the device's clock.
pub(super) struct ProfilingQueue<'a> {
    inner: &'a mut dyn Queue,
    plan: &'a Plan<()>,
    memory: &'a dyn Memory,
    profiler: &'a Profiler,
    held: Vec<(Launch, Vec<u64>)>,
}

impl<'a> ProfilingQueue<'a> {
    pub fn new(
        inner: &'a mut dyn Queue,
        plan: &'a Plan<()>,
        memory: &'a dyn Memory,
        profiler: &'a Profiler,
    ) -> Self {
        Self { inner, plan, memory, profiler, held: Vec::new() }
    }

    fn span(&self, launch: &Launch, time: Range<Instant>) -> Span {
        let summary = &self.plan.summaries[launch.kernel];
        Span {
            name: summary.name.clone(),
            source: launch.source.clone(),
            time,
            bytes: summary.traffic_bytes,
            multiply_adds: summary.multiply_adds,
            arithmetic: summary.arithmetic,
        }
    }
}

impl Queue for ProfilingQueue<'_> {
    fn launch(&mut self, launch: &Launch, addresses: Vec<u64>) -> Result<()> {
        self.held.push((launch.clone(), addresses));
        if self.held.len() >= MAX_HELD_LAUNCHES {
            self.flush()?;
        }
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.flush()?;
        self.inner.read(address, bytes)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.flush()?;
        self.inner.write(address, bytes)
    }

    fn flush(&mut self) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        if held.is_empty() {
            return Ok(());
        }
        let times = self.memory.time_each(held.len(), &mut |number| {
            let (launch, addresses) = &held[number];
            self.inner.launch_now(launch, addresses.clone())
        })?;
        for ((launch, _), time) in held.iter().zip(times) {
            self.profiler.add(self.span(launch, time));
        }
        Ok(())
    }

    /// Only the CPU runs a whole step, and it has done so on return.
    fn run_whole(&mut self, step: &Step, frame: &Frame) -> Result<bool> {
        self.flush()?;
        let start = Instant::now();
        let has_run = self.inner.run_whole(step, frame)?;
        let time = start..Instant::now();
        if has_run
            && let Some(last) = step.preorder().into_iter().filter_map(Step::launch).next_back()
        {
            let name = format!("control_{}", last.kernel);
            self.profiler.add(Span { name, bytes: 0, multiply_adds: 0, ..self.span(last, time) });
        }
        Ok(has_run)
    }
}
