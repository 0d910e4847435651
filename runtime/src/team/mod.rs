//! Runs one program on several devices, each on arrays of its own.
//!
//! | Module | Its job |
//! |---|---|
//! | [`world`] | All the devices of a job, in this process and in others |
//! | [`cluster`] | What processes tell each other, through their client's key-value store |
//! | [`post`], [`copies`] | The threads of one run, and collectives as copies between them |
//! | [`fabric`], [`calls`] | NCCL's communicators and their deadlines, and collectives as its calls |
//! | [`roll_call`] | Which process a collective is waiting for |

mod calls;
mod cluster;
mod copies;
mod fabric;
mod post;
mod roll_call;
mod world;

pub use cluster::{Cluster, Store};
pub use world::{Member, World};

use crate::backend::Buffer;
use crate::device::SharedPlans;
use crate::executor::{Callbacks, Caller, Executable, IsCancelled, Peer};
use crate::saved::Build;
use crate::{Code, Device, Diagnostic, Result, lock};
use calls::NcclPeer;
use copies::CopyingPeer;
use minxla_compiler::Graph;
use minxla_toolchain::cache::digest;
use post::Post;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// The arguments or the results of one rank.
pub(crate) type Buffers = Vec<Arc<Buffer>>;

/// A program that is loaded on some devices of a world.
pub(crate) struct Team {
    world: Arc<World>,
    /// The world's number for each rank.
    ids: Vec<usize>,
    /// The ranks of this process, in order.
    pub locals: Vec<Local>,
    schedule: Schedule,
    is_brief: bool,
}

pub(crate) struct Local {
    rank: usize,
    pub device: Device,
    pub executable: Arc<Executable>,
}

/// The collectives of a plan, on which all its ranks must agree.
#[derive(PartialEq)]
struct Schedule {
    digest: String,
    /// Those that its collectives join, by the world's numbers.
    groups: BTreeSet<Vec<usize>>,
}

impl Schedule {
    fn of(executable: &Executable, ids: &[usize]) -> Result<Self> {
        let exchanges = executable.plan.exchanges();
        let mut groups = BTreeSet::new();
        for collective in exchanges.iter().map(|it| &it.exchange.collective) {
            if collective.rank_count() != ids.len() {
                let message = format!(
                    "the program is for {} devices, not {}",
                    collective.rank_count(),
                    ids.len()
                );
                return Err(Diagnostic::new(Code::InvalidOperation, message));
            }
            groups.extend(collective.connected().iter().map(|ranks| pick(ids, ranks)));
        }
        Ok(Self { digest: digest(format!("{exchanges:?}").as_bytes()), groups })
    }
}

fn pick(ids: &[usize], ranks: &[usize]) -> Vec<usize> {
    ranks.iter().map(|&rank| ids[rank]).collect()
}

impl Team {
    /// Compiles `graph` for the devices `ids` of `world`. Equal cards are planned for, assembled for and
    /// tuned on only once.
    pub fn load(
        world: &Arc<World>,
        ids: &[usize],
        graph: &Graph,
        saved: Option<&Build>,
        callbacks: Option<Callbacks>,
    ) -> Result<Self> {
        let devices = world.local_ranks(ids)?;
        let plans = SharedPlans::new(devices.len());
        let mut locals = Vec::<Local>::new();
        let mut first_build = None;
        for (rank, device) in devices {
            if let [first] = &locals[..] {
                first_build = first.device.build_of(&first.executable)?;
            }
            let compile = || device.compile_anew(graph, first_build.as_ref().or(saved), &plans);
            let mut executable = device.watch_graph(graph, None, compile)?;
            executable.callbacks = callbacks;
            locals.push(Local { rank, device, executable: executable.into() });
        }

        let schedule = Schedule::of(&locals[0].executable, ids)?;
        for Local { device, executable, .. } in &locals[1..] {
            if Schedule::of(executable, ids)? != schedule {
                let message = format!(
                    "{} and {device} order their collectives differently",
                    locals[0].device
                );
                return Err(Diagnostic::new(Code::RankMismatch, message)
                    .with_fix("use equal cards, or plan alike for all with MINXLA_SM_COUNT and MINXLA_MAX_ARCH"));
            }
        }
        // Another process may keep it waiting.
        let is_alone = schedule.groups.is_empty() || world.is_local(ids);
        let is_brief = is_alone && locals[0].executable.is_brief();
        Ok(Self { world: world.clone(), ids: ids.into(), locals, schedule, is_brief })
    }

    /// Whether a run soon returns. If not, its caller may want to cancel it.
    pub fn is_brief(&self) -> bool {
        self.is_brief
    }

    /// Starts `graph`, which it was loaded with, on the `inputs` of each local rank.
    pub fn run(
        &self,
        graph: &Graph,
        inputs: Vec<Buffers>,
        is_cancelled: IsCancelled,
    ) -> Result<Vec<Buffers>> {
        let has_skipped = AtomicBool::new(false);
        let is_cancelled = &|| {
            let skips = is_cancelled();
            has_skipped.fetch_or(skips, Ordering::Relaxed);
            skips
        };
        let run = |local: &Local, mut inputs: Buffers, peer: &dyn Peer| {
            let compiled = || Ok(local.executable.clone());
            local.device.run_for(
                graph,
                &mut inputs,
                compiled,
                Caller { is_cancelled, peer: Some(peer) },
            )
        };
        let ranks = self.locals.iter().zip(inputs);
        if self.schedule.groups.is_empty() && (self.is_brief || self.locals.len() == 1) {
            let alone =
                |(local, inputs): (&Local, _)| run(local, inputs, &CopyingPeer::alone(local.rank));
            return ranks.map(alone).collect();
        }

        // Every GPU must get the collectives of all programs in one order.
        static TURN: Mutex<()> = Mutex::new(());
        let turn = lock(&TURN);
        let Some(fabric) = self.world.connect(&self.ids, &self.schedule, is_cancelled)? else {
            drop(turn);
            return self.in_threads(ranks, |post, local, inputs| {
                run(local, inputs, &CopyingPeer::new(local.rank, post))
            });
        };
        let has_called = AtomicBool::new(false);
        // Whether a rank that stops now may leave others waiting within NCCL.
        let strands_others =
            || has_called.load(Ordering::Relaxed) || !self.world.is_local(&self.ids);
        self.in_threads(ranks, |post, local, inputs| {
            let peer = NcclPeer::new(local.rank, &self.ids, &fabric, post, &has_called);
            match run(local, inputs, &peer) {
                Err(error) if strands_others() => Err(fabric.abandon(error)),
                Ok(_) if has_skipped.load(Ordering::Relaxed) && strands_others() => {
                    Err(fabric.abandon(interruption()))
                }
                outcome => outcome,
            }
        })
    }

    /// What `run` gives for each rank, on a thread of its own, or else the first failure.
    fn in_threads<'a>(
        &'a self,
        mut ranks: impl Iterator<Item = (&'a Local, Buffers)>,
        run: impl Fn(&Post, &Local, Buffers) -> Result<Buffers> + Sync,
    ) -> Result<Vec<Buffers>> {
        let post = Post::new(self.locals.iter().map(|local| local.rank));
        let attend =
            |(local, inputs): (&Local, _)| post.attend(local.rank, || run(&post, local, inputs));
        let results = std::thread::scope(|scope| {
            let own = ranks.next();
            let spawn = |rank| {
                let thread = std::thread::Builder::new().name("minxla-rank".into());
                thread
                    .spawn_scoped(scope, || attend(rank))
                    .map_err(|why| post.fail(no_thread(why)))
                    .ok()
            };
            let others = Vec::from_iter(ranks.map(spawn));
            let own = own.and_then(attend);
            let others = others.into_iter().map(|thread| thread?.join().ok()?);
            Vec::from_iter([own].into_iter().chain(others))
        });
        post.into_failure().map_or(Ok(results.into_iter().flatten().collect()), Err)
    }
}

fn interruption() -> Diagnostic {
    Diagnostic::new(Code::RankLost, "a program was interrupted between its collectives")
        .with_fix("start the process again")
}

fn no_thread(why: std::io::Error) -> Diagnostic {
    Diagnostic::new(Code::OutOfMemory, format!("there is no thread for another device: {why}"))
        .with_fix("raise `ulimit -u`, or use fewer devices")
}
