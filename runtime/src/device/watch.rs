//! Leaves a bundle when work on a device fails, or has to be worked around.

use super::Device;
use crate::backend::Buffer;
use crate::bundle::{self, DeviceReport, Dump, Files};
use crate::executor::{Caller, Executable};
use crate::{Result, Severity};
use minxla_compiler::{GpuInfo, Graph, Literal};
use std::sync::Arc;

impl Device {
    /// Starts `graph`, as `compile` gives it, and returns the buffers that its outputs will be in.
    /// A donated input is overwritten only if nothing else owns it, and is otherwise copied first.
    pub(crate) fn run(
        &self,
        graph: &Graph,
        mut inputs: Vec<Arc<Buffer>>,
        compile: impl FnOnce() -> Result<Arc<Executable>>,
    ) -> Result<Vec<Arc<Buffer>>> {
        self.run_for(graph, &mut inputs, compile, Caller::PATIENT)
    }

    /// As [`run`](Self::run), for a caller that may give up on the results, or has other devices.
    pub(crate) fn run_for(
        &self,
        graph: &Graph,
        inputs: &mut [Arc<Buffer>],
        compile: impl FnOnce() -> Result<Arc<Executable>>,
        caller: Caller,
    ) -> Result<Vec<Arc<Buffer>>> {
        for &position in &graph.donated {
            if Arc::strong_count(&inputs[position]) > 1 || inputs[position].is_borrowed() {
                inputs[position] = inputs[position].duplicate()?.into();
            }
        }
        // After a fault nothing can be downloaded, so a bundle's inputs are copied beforehand.
        let mut saved_inputs = None;
        if self.0.dump.as_ref().is_some_and(Dump::takes_data) {
            let typed_inputs = inputs.iter().zip(graph.parameters());
            let literals = typed_inputs.map(|(buffer, ty)| buffer.download(ty));
            saved_inputs = Some(literals.collect::<Result<Vec<_>>>()?);
        }
        self.watch_graph(graph, saved_inputs.as_deref(), || compile()?.run(inputs, caller))
    }

    /// As [`watch`](Self::watch), for `work` that compiles or runs `graph`.
    pub(crate) fn watch_graph<T>(
        &self,
        graph: &Graph,
        inputs: Option<&[Literal]>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // Loading cuDNN may be the very thing that has failed.
        let as_planned = |gpu| self.gpu_for(graph, gpu, None).unwrap_or(gpu);
        self.watch(
            |gpu, _| bundle::of_graph(graph, inputs, gpu.map(as_planned), &self.0.settings),
            work,
        )
    }

    /// Does `work`, and if bundles are wanted, leaves one for its error and for each new warning.
    /// `files` gives the program's files, and is told the GPU to plan for, and whether the user's
    /// data may go in.
    pub(crate) fn watch<T>(
        &self,
        files: impl Fn(Option<GpuInfo>, bool) -> Result<Files>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(dump) = &self.0.dump else { return work() };
        let earlier_findings = self.findings();
        let earlier_gpu = self.gpu();
        // Work is asynchronous, so without the wait a fault would be blamed on the next program.
        let outcome = work().and_then(|value| self.synchronize().map(|()| value));

        let record = |failure, gpu| {
            dump.record(failure, Some(&self.report()), gpu, &|has_data| files(gpu, has_data))
        };
        let outcome = outcome.map_err(|error| record(error, self.gpu()));
        for finding in self.findings() {
            if finding.severity() != Severity::Note && !earlier_findings.contains(&finding) {
                // It may have made the GPU step down, and then shows only with the plan from before.
                self.0.findings.replace(&finding, record(finding.clone(), earlier_gpu));
            }
        }
        outcome
    }

    fn report(&self) -> DeviceReport {
        DeviceReport {
            name: self.name().into(),
            description: self.to_string(),
            target: self.gpu().map(|gpu| gpu.target),
            findings: self.findings(),
        }
    }
}
