//! Where the arrays of a [`ControlKernel`] are while it runs.
//!
//! What one task writes, the next reads at once, so the latency of that memory is the time of a
//! step. The arrays that the kernel writes therefore go to shared memory, the smallest first.
//!
//! ```text
//! shared memory   │ a template's own │ local arrays, and copies of the state │
//! workspace       │ a template's own │ other local arrays │ what a suspended launch saves │
//! ```

use super::{ArrayRole, ControlKernel, suspension};
use crate::kernel::emit::VECTOR_BYTES;
use minxla_ptx::Target;
use minxla_toolchain::CompactSort;
use std::ops::Range;

#[derive(Clone, Copy)]
pub(super) enum Home {
    /// The operand at this position.
    Operand(usize),
    /// This many bytes into shared memory.
    Shared(usize),
    /// This many bytes into the workspace.
    Workspace(usize),
}

pub(super) struct Layout {
    /// One for each array.
    pub homes: Vec<Home>,
    /// The bytes of shared memory that hold arrays.
    pub shared: Range<usize>,
    /// Where in the workspace a suspended launch saves those, and then its registers.
    pub saved: usize,
    pub workspace_bytes: usize,
}

impl Layout {
    pub fn new(kernel: &ControlKernel) -> Self {
        let arrays = &kernel.arrays;
        let mut needs_global = vec![false; arrays.len()];
        let mut shared_start = 0;
        let mut workspace_bytes = 0;
        for task in kernel.root.tasks() {
            shared_start = shared_start.max(aligned(task.code.shared_bytes));
            workspace_bytes = workspace_bytes.max(aligned(task.code.workspace_bytes));
            for (position, &array) in task.arrays.iter().enumerate() {
                needs_global[array] |= task.code.needs_global(position);
            }
        }

        let mut by_size = Vec::from_iter(0..arrays.len());
        by_size.order_by_key(|&array| arrays[array].bytes);
        let mut homes = vec![Home::Operand(0); arrays.len()];
        let mut shared_end = shared_start;
        for array in by_size {
            let bytes = aligned(arrays[array].bytes);
            let fits = shared_end + bytes <= Target::DEFAULT_SHARED_BYTES as usize;
            homes[array] = match arrays[array].role {
                ArrayRole::State(_) | ArrayRole::Local if fits && !needs_global[array] => {
                    shared_end += bytes;
                    Home::Shared(shared_end - bytes)
                }
                ArrayRole::Operand(position) | ArrayRole::State(position) => {
                    Home::Operand(position)
                }
                ArrayRole::Local => {
                    workspace_bytes += bytes;
                    Home::Workspace(workspace_bytes - bytes)
                }
            };
        }

        let shared = shared_start..shared_end;
        let saved = workspace_bytes;
        if kernel.status.is_some() {
            workspace_bytes += shared.len() + suspension::register_bytes(&kernel.root);
        }
        Self { homes, shared, saved, workspace_bytes }
    }
}

/// The room for `bytes`, if the next array is to be aligned.
fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(VECTOR_BYTES)
}
