//! Kernels that users write in PTX.

use super::calls::calling;
use super::trace;
use crate::Result;
use crate::tree::{Tree, nodes, rebuild};
use minxla_compiler::Graph;
use minxla_compiler::ops::{Call, CustomKernel};
use minxla_ptx::{Argument, Geometry, declared_arch, signature};
use std::panic::Location;
use std::sync::Arc;

/// A kernel of your own, and how it is launched.
///
/// Its parameters are the address of each array of its argument, and then of each array of its result.
/// They are in row-major order. It must write all of the results, and nothing else. To tell it a size,
/// pass that as an array.
///
/// ```
/// # use minxla::{Array, PtxKernel, grad};
/// const DOUBLE: &str = "
///     .version 7.0
///     .target sm_60
///     .address_size 64
///     .entry double(.param .u64 x, .param .u64 y) {
///         .reg .u32 %i;  .reg .u64 %at;  .reg .f32 %value;
///         mov.u32 %i, %ctaid.x;
///         ld.param.u64 %at, [x];  mad.wide.u32 %at, %i, 4, %at;  ld.f32 %value, [%at];
///         add.f32 %value, %value, %value;
///         ld.param.u64 %at, [y];  mad.wide.u32 %at, %i, 4, %at;  st.f32 [%at], %value;
///     }";
/// let double = |x: &Array| PtxKernel::new(DOUBLE, "double").grid([3, 1, 1]).call(x, |x| x * 2.0);
///
/// let x = Array::from_slice([3], &[1f32, 2.0, 3.0]);
/// assert_eq!(double(&x).to_vec::<f32>()?, [2.0, 4.0, 6.0]);
/// assert_eq!(grad(|x: &Array| double(x).sum_all())(&x).to_vec::<f32>()?, [2.0; 3]);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PtxKernel {
    ptx: String,
    entry: String,
    geometry: Geometry,
}

impl PtxKernel {
    /// The kernel called `entry` in a module of `ptx`, for one block of one thread.
    pub fn new(ptx: impl Into<String>, entry: impl Into<String>) -> Self {
        Self { ptx: ptx.into(), entry: entry.into(), geometry: Geometry::new([1; 3], [1; 3], 0) }
    }

    /// How many blocks it has along x, y and z.
    pub fn grid(mut self, blocks: [u32; 3]) -> Self {
        self.geometry.grid = blocks;
        self
    }

    /// How many threads each block has along x, y and z.
    pub fn block(mut self, threads: [u32; 3]) -> Self {
        self.geometry.block = threads;
        self
    }

    /// The dynamic shared memory of each block.
    pub fn shared_bytes(mut self, bytes: u32) -> Self {
        self.geometry.shared_bytes = bytes;
        self
    }

    /// Its result for `args`.
    ///
    /// `fallback` computes the same in ordinary operations, and so gives the result its types. It runs on
    /// the CPU, on a GPU that cannot run the module's `.target`, and under [`vmap`](crate::vmap) and
    /// [`jvp`](crate::jvp). The gradient is that of `fallback`, unless you give the call another with
    /// [`custom_vjp`](crate::custom_vjp).
    #[track_caller]
    pub fn call<A: Tree, R: Tree>(&self, args: &A, fallback: impl FnOnce(&A) -> R) -> R {
        let (template, function) = trace(fallback, args);
        let results = function.and_then(|function| {
            let args = nodes(args)?;
            let call = self.as_call(args.len(), &function.graph)?;
            function.apply(&calling(&function.graph, call)?, &args, &[])
        });
        rebuild(&template, results, Location::caller())
    }

    /// Checks it on every device, so that a mistake does not wait for the first GPU.
    fn as_call(&self, inputs: usize, fallback: &Graph) -> Result<Call> {
        let Self { ptx, entry, geometry } = self.clone();
        let signature = signature(&ptx, &entry)?;
        let arch = declared_arch(&ptx)?;
        let outputs = fallback.outputs.len();
        let addresses = vec![Argument::pointer(0); inputs + outputs];
        // The GPU's own limits are checked at the launch.
        let roomiest = minxla_ptx::Target::HOPPER;
        signature.check_launch(roomiest, &geometry, &addresses).map_err(|error| {
            error.with_evidence(format!(
                "it gets the addresses of {inputs} arguments and {outputs} results"
            ))
        })?;
        let kernel = Arc::new(CustomKernel { ptx, entry, arch, geometry, inputs });
        Ok(Call::Custom { kernel, decomposition: fallback.clone().into() })
    }
}
