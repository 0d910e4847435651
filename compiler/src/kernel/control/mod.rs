//! A whole loop or branch as one persistent kernel, of one block.
//!
//! The block runs the templates of the fusions one after another, and the blocks of each in turn.
//! A barrier stands where a launch would have ended. Every thread reads each condition, so all take
//! the same way through the loops and branches.
//!
//! | Module | Its job |
//! |---|---|
//! | [`task`] | One fusion on one block, and what that costs |
//! | [`layout`] | Where each array is. Small ones that the kernel writes are in shared memory |
//! | [`writer`] | The loops, branches and barriers around the tasks |
//! | [`slices`] | The same for each slice of a batch, on many blocks |
//! | [`suspension`] | How a long loop stops, and goes on in the next launch |
//!
//! Work is counted in the instructions of one thread.

mod layout;
mod slices;
mod suspension;
mod task;
mod writer;

pub(crate) use slices::{SlicedOperand, Slicing};
pub(crate) use suspension::STATUS_AT_START;
pub(crate) use task::TaskCode;

use super::launch_group::EmittedKernel;
use crate::GpuInfo;
use crate::options::BLOCK_THREADS;
use layout::Layout;
use minxla_ptx::Geometry;
use writer::Writer;

/// A launch stops at the end of an iteration once it has done this much work. That is tens of
/// milliseconds: long beside a wait for the host, and short beside a display's watchdog or a user's
/// patience. It is a quarter of what the simulator lets a warp do.
const WORK_PER_LAUNCH: u64 = 1 << 24;
/// The instructions that a barrier, a loop or a branch adds to those within it.
const STEP_OVERHEAD: u64 = 16;

/// A loop or a branch, with all that is within it. Equal ones give equal kernels.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ControlKernel {
    pub root: ControlStep,
    /// Steps name these by their positions.
    pub arrays: Vec<ControlArray>,
    /// How many addresses the kernel takes, before that of any workspace.
    pub operands: usize,
    /// The operand that is its [status](suspension), if it [may stop early](ControlStep::launches).
    pub status: Option<usize>,
    /// How it is repeated over a batch, if it is. It then has no status.
    pub slicing: Option<Slicing>,
}

/// A step of a plan, within a kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum ControlStep {
    /// Tasks that do not depend on each other.
    Tasks(Vec<Task>),
    Repeat {
        count: usize,
        body: Vec<Self>,
    },
    While {
        test: Vec<Self>,
        flag: usize,
        body: Vec<Self>,
    },
    Case {
        index: usize,
        branches: Vec<Vec<Self>>,
    },
}

/// A fusion and its arrays.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Task {
    pub code: TaskCode,
    /// Its inputs, and then its outputs.
    pub arrays: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ControlArray {
    pub bytes: usize,
    pub role: ArrayRole,
}

/// What an array is to the rest of the plan. Each number is a position among the kernel's operands.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ArrayRole {
    /// It is only read, or may hold nothing before the kernel.
    Operand(usize),
    /// It holds a value before the kernel, which changes that.
    State(usize),
    /// Nothing else uses it.
    Local,
}

impl ControlStep {
    /// The lists of steps that are directly within it.
    fn blocks(&self) -> Vec<&[Self]> {
        match self {
            Self::Tasks(_) => Vec::new(),
            Self::Repeat { body, .. } => vec![body],
            Self::While { test, body, .. } => vec![test, body],
            Self::Case { branches, .. } => branches.iter().map(Vec::as_slice).collect(),
        }
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        self.blocks().into_iter().flatten()
    }

    /// Every task within it.
    fn tasks(&self) -> Vec<&Task> {
        match self {
            Self::Tasks(tasks) => tasks.iter().collect(),
            _ => self.children().flat_map(Self::tasks).collect(),
        }
    }

    /// The length of its code.
    pub fn instructions(&self) -> u64 {
        let within: u64 = match self {
            Self::Tasks(tasks) => tasks.iter().map(|task| task.code.instructions).sum(),
            _ => self.children().map(Self::instructions).sum(),
        };
        within + STEP_OVERHEAD
    }

    /// A bound on the work that its loops add to one pass through its code. It saturates if one of
    /// them has no known trip count.
    fn repeated_work(&self) -> u64 {
        let within = self.children().map(Self::repeated_work).fold(0, u64::saturating_add);
        match self {
            Self::Tasks(tasks) => tasks.iter().map(|it| it.code.work - it.code.instructions).sum(),
            Self::Repeat { count, .. } => {
                within.saturating_add(self.instructions()).saturating_mul(*count as u64)
            }
            Self::While { .. } => u64::MAX,
            Self::Case { .. } => within,
        }
    }

    /// About the most work that one launch of its kernel does.
    pub fn work_per_launch(&self) -> u64 {
        self.instructions() + self.repeated_work().min(WORK_PER_LAUNCH)
    }

    /// How many launches of its kernel are sure to finish it. The kernel of one that may take
    /// several needs a status.
    pub fn launches(&self) -> u64 {
        self.repeated_work() / WORK_PER_LAUNCH + 1
    }
}

impl ControlKernel {
    fn blocks(&self, gpu: GpuInfo) -> usize {
        self.slicing.as_ref().map_or(1, |slicing| slicing.blocks(gpu))
    }

    pub fn generate(&self, suffix: &str, gpu: GpuInfo) -> EmittedKernel {
        debug_assert_eq!(self.status.is_some(), self.root.launches() > 1);
        let layout = Layout::new(self);
        let blocks = self.blocks(gpu);
        let name = format!("control_{suffix}");
        let parameters = self.operands + usize::from(layout.workspace_bytes > 0);
        let mut builder = super::launch_group::begin_kernel(&name, parameters, blocks, gpu);
        builder.allow_overwriting();
        builder.favour_registers();

        let writer = Writer { kernel: self, layout: &layout, gpu };
        match (self.status, &self.slicing) {
            (Some(status), _) => suspension::emit(&mut builder, &writer, status),
            (None, Some(slicing)) => slicing.emit(&mut builder, &writer),
            (None, None) => {
                writer.load_state(&mut builder);
                writer.step(&mut builder, &self.root);
                writer.store_state(&mut builder);
            }
        }

        let threads = BLOCK_THREADS as u32;
        EmittedKernel {
            name,
            ptx: builder.finish(threads).to_string(),
            geometry: Geometry::new(
                [blocks as u32, 1, 1],
                [threads, 1, 1],
                layout.shared.end as u32,
            ),
            workspace_bytes: blocks * layout.workspace_bytes,
            tensor_maps: Vec::new(),
            probe: None,
        }
    }
}
