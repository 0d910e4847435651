//! A stand-in `libcuda.so.1` that runs kernels on the simulator, and is harsher than a card.
//!
//! It follows the driver's manual, and takes every liberty that the manual allows:
//!
//! - Work runs only when a synchronisation needs it, and unordered streams run newest first.
//! - So do the nodes of a graph that do not depend on each other, and what a stream awaits on another
//!   runs before any of its own work.
//! - A collective holds its stream until its peers answer. While the host waits for one, every GPU works
//!   towards its next.
//! - The first query of an event finds it not reached. The next one runs the work before it.
//! - An asynchronous copy touches host memory when it runs. `cuMemcpyHtoD` returns once its source
//!   is staged, so a non-blocking stream can still overtake it.
//! - A condition with no default is undefined at each launch of its graph, and to test it is a fault.
//! - Fresh memory is poisoned, and neither addresses nor handles are reused.
//! - A kernel's fault is printed to stderr, and sticks to the context until its last release.
//! - Events measure the host time that the work between them took.
//!
//! These are violations, which fail and are logged:
//!
//! - a call before `cuInit`, in a child of `fork`, or without the current context that owns its
//!   handles and addresses;
//! - freeing memory, unloading a module or releasing a context that queued work still needs;
//! - an empty allocation, a copy that leaves its allocation, and changing a queued copy's source;
//! - freeing pinned memory that a queued copy needs, and a copy that leaves such memory;
//! - waiting for an event that was never recorded;
//! - capturing on the legacy stream or twice, ending no capture, any call but a launch or a library's
//!   on a capturing stream, and allocating or freeing during a capture that is not relaxed;
//! - updating a child graph to another topology, and a programmatic edge before CUDA 12.3 or sm_90, or
//!   into anything but a kernel that has `griddepcontrol.wait`;
//! - a launch over the limits on grids, blocks, parameters, registers or shared memory, or with
//!   more than 48 KiB of shared memory and no opt-in;
//! - a cluster that is too large, does not divide the grid, or is not the kernel's own;
//! - a conditional node before CUDA 12.3, in another context, with unused bytes that are not zero, or
//!   on a condition that is not its graph's or has a node already; a condition with no node; a second
//!   instantiation of a graph that has any; and destroying or instantiating a node's body;
//! - a tensor map over the limits of `cuTensorMapEncodeTiled`, and launching with one that leaves its
//!   allocation, or without the workaround for small tensors on a driver up to CUDA 13.1.
//!
//! It refuses PTX that is newer than the driver (222) and a cubin for another GPU (209). It cannot
//! run a cubin, so it runs the PTX that `ptxas-recorder` saw it made from, and refuses one that is
//! not on record or comes from a later major release than the driver (200).
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `STANDIN_SM` | 90 | The compute capability |
//! | `STANDIN_SM_COUNT` | 132 | The multiprocessors that it reports |
//! | `STANDIN_DRIVER_VERSION` | 13020 | What `cuDriverGetVersion` gives |
//! | `STANDIN_DEVICES` | 1 | How many GPUs there are; with 0, `cuInit` gives 100 |
//! | `STANDIN_MEMORY` | 4 GiB | The bytes of each GPU |
//! | `STANDIN_MEMORY_TAKEN` | 0 | Those of them that other programs hold |
//! | `STANDIN_JIT_VERSION` | The driver's | The CUDA release of the JIT, which limits the PTX that it reads |
//! | `STANDIN_JIT_LIBRARY` | false | Whether the JIT needs `libnvidia-ptxjitcompiler.so.1` from the loader |
//! | `STANDIN_MISCOMPILE` | | `right=wrong`: text that the JIT replaces, unless its optimisation level is 0 |
//! | `STANDIN_CUBINS` | | The folder of `ptxas-recorder`, which runs `STANDIN_REAL_PTXAS` |
//! | `STANDIN_SLOW` | | Events add an hour for each kernel, or `library` call, whose name holds this |
//! | `STANDIN_FAIL` | | Failures to inject: `symbol=code` or `symbol=code@N`, with commas between |
//! | `STANDIN_LOG` | | A file for calls, `violation:` lines, each node `replayed:`, and `released:` counts of leaks |
//!
//! A call with an injected failure does nothing, except that one that waits still waits: on a card,
//! no work outlives a failed synchronisation. In place of a code, `abort` ends the process, and
//! `hang` blocks that call, every later one, and the exit of the process.

mod api;
mod capture;
mod condition;
mod context;
mod cubin;
mod device;
mod driver;
mod graph;
mod jit;
mod kernel;
mod module;
mod pinned;
mod queue;
mod status;
