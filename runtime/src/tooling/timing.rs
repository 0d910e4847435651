//! Timing a program.

use super::upload;
use crate::backend::Buffer;
use crate::executor::{Caller, Executable};
use crate::saved::Build;
use crate::{Device, Result};
use minxla_compiler::{Graph, Literal};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A compiled graph with its inputs on the device, to be run again and again.
pub struct TimedProgram<'a> {
    device: &'a Device,
    executable: Arc<Executable>,
    donated: &'a [usize],
    literals: &'a [Literal],
    inputs: Vec<Arc<Buffer>>,
    /// How long compiling, assembling and tuning took.
    pub compile_time: Duration,
}

impl<'a> TimedProgram<'a> {
    /// The inputs must have the types of the graph's parameters.
    pub fn new(
        device: &'a Device,
        graph: &'a Graph,
        saved: Option<&Build>,
        literals: &'a [Literal],
    ) -> Result<Self> {
        let inputs = upload(device, graph, literals)?;
        device.synchronize()?;
        let start = Instant::now();
        let executable =
            device.watch_graph(graph, Some(literals), || device.compile_saved(graph, saved))?;
        let compile_time = start.elapsed();
        Ok(Self { device, executable, donated: &graph.donated, literals, inputs, compile_time })
    }

    /// On the simulator, what each kernel has done since this was last asked.
    #[cfg(feature = "sim")]
    pub fn take_counts(&self) -> Option<Vec<(String, super::Counts)>> {
        let loaded = self.executable.kernels::<crate::executor::PtxKernels>()?;
        let kernels = loaded.planned.iter().zip(&loaded.functions);
        kernels.map(|(kernel, it)| Some((kernel.name.clone(), it.take_counts()?))).collect()
    }

    /// The time from the call until the device is done. Donated inputs are restored afterwards.
    pub fn run(&mut self) -> Result<Duration> {
        let start = Instant::now();
        let _outputs = self.executable.run(&self.inputs, Caller::PATIENT)?;
        let elapsed = self.device.synchronize().map(|()| start.elapsed())?;
        for &at in self.donated {
            self.inputs[at].upload(self.literals[at].bytes())?;
        }
        // The next run must not be timed with those uploads.
        if !self.donated.is_empty() {
            self.device.synchronize()?;
        }
        Ok(elapsed)
    }
}
