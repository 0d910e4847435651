//! A stand-in `libnccl.so.2` over the stand-in driver, which is harsher than the real one.
//!
//! Ranks talk over loopback, so they may be in one process or in several. A collective reads its operands
//! when its stream reaches it, and holds that stream until all its peers have done the same. Every
//! communicator is of the kind that never blocks, and takes all the time that this allows: joining and
//! queueing are only over at the second poll.
//!
//! These are violations, which fail and are logged:
//!
//! - a communicator that blocks, one that has been aborted, and a call on one that is still in progress;
//! - a call without the communicator's context current, or on the default stream;
//! - a send or a receive outside a group, a peer that is no member, and a group with two communicators
//!   or two streams;
//! - a count of 0, any reduction but a sum, and operands that overlap;
//! - ranks that disagree on the order, the kind, the type or the count of their operations.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `STANDIN_NCCL_VERSION` | 22705 | What `ncclGetVersion` gives |
//! | `STANDIN_NCCL_HOST` | | The machine's name. Ranks with one name and one GPU number are on one card |
//! | `STANDIN_NCCL_FAIL` | | Failures to inject, as in `STANDIN_FAIL` |
//! | `STANDIN_NCCL_FLAW` | | One of those below |
//!
//! | Flaw | What happens |
//! |---|---|
//! | `interface` | There is no network interface |
//! | `shm` | The first collective finds no room in `/dev/shm` |
//! | `hang`, `wrong` | Data between cards is lost, or arrives as zeros |
//! | `silent` | The death of a rank goes unnoticed, as it does over NVLink |

mod api;
mod communicator;
mod driver;
mod hub;
mod operation;

use minxla_standin_common::setting;

const SYSTEM_ERROR: u32 = 2;
const INTERNAL_ERROR: u32 = 3;
const INVALID_ARGUMENT: u32 = 4;
const INVALID_USAGE: u32 = 5;
const REMOTE_ERROR: u32 = 6;
const IN_PROGRESS: u32 = 7;

fn has_flaw(name: &str) -> bool {
    setting("STANDIN_NCCL_FLAW", String::new()) == name
}

fn version() -> i32 {
    setting("STANDIN_NCCL_VERSION", 22705)
}
