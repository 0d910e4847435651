//! `minxla bench`: how long a program takes to compile and to run.

use crate::output::say;
use crate::{Run, files, program};
use minxla::tooling::{self, Counts, TimedProgram};
use minxla::{Device, Result};
use minxla_toolchain::Verbosity;
use minxla_toolchain::text::{Bytes, table};
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Runs that are not counted, because they fill the memory pool and record CUDA graphs.
const WARM_UPS: usize = 3;
/// It goes on for the budget, within these numbers of runs.
const RUNS: [usize; 2] = [5, 1001];
const TRACED_RUNS: usize = 3;
const BUDGET: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    run: Run,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Time each kernel of a few more runs: write a Chrome trace, and print the slowest
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The simulator's time says nothing of a GPU's, so it is not worth measuring well.
fn is_real(device: &Device) -> bool {
    tooling::target(device).is_none_or(|(_, is_real)| is_real)
}

impl Bench {
    pub fn run(&self, verbosity: Verbosity) -> Result<()> {
        let Run { program, input, output, on } = &self.run;
        let function = program.read(input)?;
        let arguments =
            program::prepare(&function, &program.inputs(input), output.as_deref(), verbosity)?;
        on.with(verbosity, |device| {
            let build = function.saved.build.as_ref();
            let mut timed = TimedProgram::new(device, &function.graph, build, &arguments)?;
            self.report(device, &mut timed)?;
            self.trace.iter().try_for_each(|path| self.profile(device, &mut timed, path))?;
            drop(timed);
            output
                .iter()
                .try_for_each(|path| program::run(device, &function, &arguments, Some(path)))
        })
    }

    fn profile(&self, device: &Device, timed: &mut TimedProgram, trace: &Path) -> Result<()> {
        let runs = if is_real(device) { TRACED_RUNS } else { 1 };
        let (outcome, profile) =
            device.profile(|| (0..runs).try_for_each(|_| timed.run().map(drop)));
        outcome?;
        files::write(trace, profile.chrome_trace().as_bytes())?;
        if self.json {
            return Ok(());
        }
        say(format_args!("\nThe slowest kernels, over {runs} more:\n{profile}"))
    }

    fn report(&self, device: &Device, timed: &mut TimedProgram) -> Result<()> {
        let (is_real, mut times) = (is_real(device), Vec::new());
        (0..WARM_UPS).filter(|_| is_real).try_for_each(|_| timed.run().map(drop))?;
        timed.take_counts();
        // The budget is of the wall clock, since restoring a donated input after each run can take
        // a hundred times as long as the run.
        let start = Instant::now();
        times.push(timed.run()?);
        let kernels = timed.take_counts().unwrap_or_default();
        while is_real
            && (times.len() < RUNS[0] || times.len() < RUNS[1] && start.elapsed() < BUDGET)
        {
            times.push(timed.run()?);
        }
        times.sort();
        let (median, compile, runs) =
            (milliseconds(times[times.len() / 2]), milliseconds(timed.compile_time), times.len());
        if self.json {
            let report = json!({
                "device": device.to_string(),
                "simulated": !is_real,
                "median_ms": median,
                "compile_ms": compile,
                "runs": runs,
                "kernels": Vec::from_iter(kernels.iter().map(as_json)),
            });
            return say(format_args!("{report:#}"));
        }
        say(format_args!("{device}\ncompiling: {compile:.1} ms"))?;
        match is_real {
            true => say(format_args!("running: {median:.4} ms, the median of {runs} runs")),
            false => say(format_args!(
                "simulating: {median:.1} ms, which is no measure of a GPU's time\n\n\
                 Counts over all the launches of each kernel:\n{}",
                as_table(&kernels)
            )),
        }
    }
}

fn as_json((name, counts): &(String, Counts)) -> serde_json::Value {
    json!({
        "name": name,
        "instructions": counts.instructions,
        "multiply_adds": counts.multiply_adds,
        "sector_bytes": counts.sector_bytes,
        "used_bytes": counts.used_bytes,
        "bank_conflicts": counts.bank_conflicts,
    })
}

fn as_table(kernels: &[(String, Counts)]) -> String {
    let heading = ["kernel", "instructions", "multiply-adds", "sectors", "used", "bank conflicts"];
    let rows = kernels.iter().map(|(name, it)| {
        let used = (100 * it.used_bytes).checked_div(it.sector_bytes);
        vec![
            name.clone(),
            it.instructions.to_string(),
            it.multiply_adds.to_string(),
            Bytes(it.sector_bytes).to_string(),
            used.map_or("-".into(), |share| format!("{share}%")),
            it.bank_conflicts.to_string(),
        ]
    });
    table(&Vec::from_iter([heading.map(String::from).to_vec()].into_iter().chain(rows)))
}
