//! The time of each kernel that a device has run, as a table and as a trace.

use super::Device;
use crate::backend::{Buffer, Roofline};
use crate::executor::{Caller, Span, Spans};
use crate::{DType, Precision, Result};
use minxla_compiler::ops::Dot;
use minxla_compiler::{Graph, Literal, Trace, Type};
use minxla_toolchain::CompactSort;
use minxla_toolchain::text::{Bytes, table};
use serde_json::json;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many kernels the table shows.
const MAX_ROWS: usize = 15;

/// Every launch of a kernel while a [device was profiled](Device::profile).
///
/// It prints as a table of the kernels that took the most time. Each has the line of your code that
/// its main work comes from, and its *share of the roofline*: the least time that its bytes or its
/// multiply-adds would take at the device's peak rates, divided by its own time.
pub struct Profile {
    device: String,
    start: Instant,
    spans: Spans,
    roofline: Option<Roofline>,
}

/// A profile that is being taken. Dropping it ends that.
pub struct Profiling {
    device: Device,
    start: Instant,
    /// What the profiler returned at the start, until it is stopped.
    first: Option<usize>,
}

impl Profiling {
    /// Starts on `device`.
    pub fn start(device: &Device) -> Self {
        Self {
            device: device.clone(),
            start: Instant::now(),
            first: Some(device.0.profiler.start()),
        }
    }

    /// Ends it.
    pub fn stop(mut self) -> Profile {
        let spans = self.take_spans();
        let roofline = if spans.kept.is_empty() { None } else { self.device.roofline() };
        Profile { device: self.device.to_string(), start: self.start, spans, roofline }
    }

    /// Ends it, with only each launch, in the order in which it was timed.
    pub fn stop_timing(mut self) -> Vec<Span> {
        self.take_spans().kept
    }

    fn take_spans(&mut self) -> Spans {
        self.first.take().map(|first| self.device.0.profiler.stop(first)).unwrap_or_default()
    }
}

impl Drop for Profiling {
    fn drop(&mut self) {
        self.take_spans();
    }
}

impl Device {
    /// Calls `work`, and times each kernel that any thread runs on this device meanwhile.
    ///
    /// Kernels are launched one by one for this, and each call waits for the device. An array is
    /// computed only when it is read or a [`jit`](crate::jit) function is called, so do that in `work`.
    ///
    /// ```
    /// # use minxla::{Array, DType, Device};
    /// let device = Device::open("cpu")?;
    /// let x = Array::ones([64, 64], DType::F32).to_device(&device);
    /// let (sum, profile) = device.profile(|| x.matmul(&x).sum_all().item::<f32>());
    /// assert_eq!(sum?, 262144.0);
    /// println!("{profile}");
    /// assert!(profile.chrome_trace().contains("traceEvents"));
    /// # Ok::<(), minxla::Diagnostic>(())
    /// ```
    pub fn profile<T>(&self, work: impl FnOnce() -> T) -> (T, Profile) {
        let profiling = Profiling::start(self);
        (work(), profiling.stop())
    }

    fn roofline(&self) -> Option<Roofline> {
        match self.ptx() {
            Ok(ptx) => ptx.backend.roofline(),
            Err(_) => *self.0.measured_roofline.get_or_init(|| self.measure_roofline().ok()),
        }
    }

    /// No processor tells its peak rates, so they are those of a large copy and of a large product.
    fn measure_roofline(&self) -> Result<Roofline> {
        const COPY_BYTES: usize = 32 << 20;
        const SIDE: usize = 512;
        let vector = Type::new(DType::I32, [COPY_BYTES / size_of::<i32>()]);
        let copy = Trace::build([&vector], |_, x| vec![-x[0]])?;
        let matrix = Type::new(DType::F32, [SIDE, SIDE]);
        let contracting = [vec![1], vec![0]];
        let dot = Dot { batch: Default::default(), contracting, precision: Precision::Full };
        let product = Trace::build([&matrix], |trace, x| vec![trace.apply(dot, &[x[0], x[0]])])?;

        let bytes = 2.0 * COPY_BYTES as f64 / self.least_seconds(&copy, vector)?;
        let single = SIDE.pow(3) as f64 / self.least_seconds(&product, matrix)?;
        Ok(Roofline { bytes, half: single, tf32: single, single, double: single / 2.0 })
    }

    fn least_seconds(&self, graph: &Graph, parameter: Type) -> Result<f64> {
        const RUNS: usize = 5;
        // With a profiler of its own, it stays out of any profile that is still being taken.
        let executable = Arc::new(self.load_on_cpu(graph, &Arc::default(), &Default::default())?);
        let zeros = Literal::from_fn(parameter, |_| 0);
        let input = [Arc::new(Buffer::holding(self.store(), zeros.bytes())?)];
        let mut least = Duration::MAX;
        for _ in 0..RUNS {
            let start = Instant::now();
            executable.run(&input, Caller::PATIENT)?;
            self.synchronize()?;
            least = least.min(start.elapsed());
        }
        Ok(least.as_secs_f64())
    }
}

impl Span {
    /// How long it took.
    pub fn duration(&self) -> Duration {
        self.time.end - self.time.start
    }
}

/// All the launches of one kernel from one line.
struct Total<'a> {
    first: &'a Span,
    launches: u32,
    time: Duration,
}

impl Profile {
    /// A file in Chrome's Trace Event Format, which Perfetto opens. Each launch is a complete event.
    pub fn chrome_trace(&self) -> String {
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let title = json!({"ph": "M", "pid": 1, "tid": 1, "name": "process_name", "args": {"name": self.device}});
        let mut trace = format!("{{\"traceEvents\": [\n{title}");
        for (span, lane) in self.spans.kept.iter().zip(self.lanes()) {
            let event = json!({
                "ph": "X",
                "pid": 1,
                "tid": lane + 1,
                "cat": "kernel",
                "name": span.name,
                "ts": microseconds(span.time.start.saturating_duration_since(self.start)),
                "dur": microseconds(span.duration()),
                "args": {
                    "source": span.source.to_string(),
                    "bytes": span.bytes,
                    "multiply_adds": span.multiply_adds,
                    "roofline_share": self.roofline_share(span, span.duration()),
                },
            });
            trace += &format!(",\n{event}");
        }
        trace + "\n]}\n"
    }

    /// A row of the trace for each launch, such that none in a row overlap. Only threads that share
    /// the CPU need more than one.
    fn lanes(&self) -> Vec<usize> {
        let mut lane_ends: Vec<Instant> = Vec::new();
        let place = |span: &Span| {
            let free =
                lane_ends.iter().position(|&end| end <= span.time.start + Duration::from_micros(1));
            let lane = free.unwrap_or(lane_ends.len());
            lane_ends.resize(lane_ends.len().max(lane + 1), span.time.end);
            lane_ends[lane] = span.time.end;
            lane
        };
        self.spans.kept.iter().map(place).collect()
    }

    /// That of a launch like `span` that takes `time`.
    fn roofline_share(&self, span: &Span, time: Duration) -> Option<f64> {
        let roofline = self.roofline?;
        let rate = match span.arithmetic {
            (DType::F16 | DType::Bf16, _) => roofline.half,
            (DType::F32, Precision::Tf32) => roofline.tf32,
            (DType::F64, _) => roofline.double,
            _ => roofline.single,
        };
        let least = (span.bytes as f64 / roofline.bytes).max(span.multiply_adds as f64 / rate);
        Some(least / time.as_secs_f64()).filter(|share| share.is_normal())
    }

    /// The slowest comes first.
    fn totals(&self) -> Vec<Total<'_>> {
        let mut totals = HashMap::new();
        for span in &self.spans.kept {
            // Kernels of different programs may have one name.
            let key = (&span.name, &span.source, span.bytes, span.multiply_adds);
            let total = totals.entry(key).or_insert(Total {
                first: span,
                launches: 0,
                time: Duration::ZERO,
            });
            total.launches += 1;
            total.time += span.duration();
        }
        let mut totals = Vec::from_iter(totals.into_values());
        totals.order_by_key(|total| (Reverse(total.time), total.first.time.start));
        totals
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let totals = self.totals();
        let all: Duration = totals.iter().map(|total| total.time).sum();
        let percent = |share: f64| format!("{:.0}%", 100.0 * share);
        let heading =
            ["kernel and source", "launches", "ms", "of all", "bytes", "multiply-adds", "roofline"];
        let mut rows = vec![heading.map(String::from).to_vec()];
        for &Total { first, launches, time } in totals.iter().take(MAX_ROWS) {
            rows.push(vec![
                format!("{} at {}", first.name, first.source),
                launches.to_string(),
                format!("{:.3}", time.as_secs_f64() * 1e3),
                percent(time.div_duration_f64(all.max(Duration::from_nanos(1)))),
                Bytes(first.bytes as u64).to_string(),
                first.multiply_adds.to_string(),
                self.roofline_share(first, time / launches).map_or("-".into(), percent),
            ]);
        }
        let Spans { kept, dropped } = &self.spans;
        write!(
            f,
            "{}\n\n{} launches took {:.3} ms.",
            table(&rows),
            kept.len(),
            all.as_secs_f64() * 1e3
        )?;
        if *dropped > 0 {
            write!(f, " The {dropped} after those were not kept.")?;
        }
        f.write_str(" Bytes and multiply-adds are those of one launch.")
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Profile({} launches on {})", self.spans.kept.len(), self.device)
    }
}
