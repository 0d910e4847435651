//! Runs the warps of one cluster, each until it blocks.
//!
//! Warps take turns in an order drawn from a seed. A warp blocks at an mbarrier whose phase has not
//! ended, or at a [`Rendezvous`] with other warps. When a whole round moves none of them, every wait
//! on an mbarrier times out, as it may on a card, since a kernel can do other work between two
//! tries. If that changes nothing many times over, the kernel hangs.

use crate::Counts;
use crate::barriers::{ClusterBarrier, NamedBarriers};
use crate::clock::{Clock, Lanes};
use crate::decode::{Action, Decoded, Patience, Rendezvous, WarpgroupOp};
use crate::fault::{Fault, Outcome};
use crate::grid::Grid;
use crate::program::{Options, Shuffle};
use crate::registers::Row;
use crate::spaces::Spaces;
use crate::warp::{State, Warp};
use crate::wgmma::{self, Pipeline};
use minxla_toolchain::Code;
use std::collections::BTreeMap;
use std::ops::Range;

/// How often waits may time out, with no change to any mbarrier, before that counts as a hang.
const MAX_TIMEOUTS: u32 = 256;

/// What the warps of a block share, apart from memory.
struct Block {
    barriers: NamedBarriers,
    warpgroups: Vec<Warpgroup>,
    /// The pool of `setmaxnreg`, in registers for each thread of one warpgroup.
    spare_registers: u32,
    running_warps: usize,
}

struct Warpgroup {
    pipeline: Pipeline,
    /// The registers of each thread. With no limit at the start, ptxas ignores `setmaxnreg`.
    registers: Option<u32>,
}

/// The state of a running cluster, which one worker reuses for cluster after cluster.
pub(crate) struct Scheduler<'a> {
    code: &'a Decoded,
    grid: Grid,
    options: &'a Options,
    spaces: Spaces<'a>,
    /// Block after block.
    warps: Vec<Warp>,
    warps_per_block: usize,
    blocks: Vec<Block>,
    cluster_barrier: ClusterBarrier,
}

impl<'a> Scheduler<'a> {
    pub fn new(code: &'a Decoded, grid: Grid, options: &'a Options, spaces: Spaces<'a>) -> Self {
        let lanes_per_block = grid.lanes_per_block();
        let new_warp = |first: u32| {
            let threads = grid.threads_per_block() - first % lanes_per_block;
            Warp::new(first, u32::MAX >> 32u32.saturating_sub(threads))
        };
        let firsts = (0..grid.blocks_per_cluster() * lanes_per_block).step_by(32);
        Self {
            code,
            grid,
            options,
            spaces,
            warps: firsts.map(new_warp).collect(),
            warps_per_block: lanes_per_block as usize / 32,
            blocks: Vec::new(),
            cluster_barrier: ClusterBarrier::default(),
        }
    }

    /// Runs the `cluster`th cluster of the grid to its end.
    pub fn run(&mut self, cluster: u64) -> Outcome<Counts> {
        self.start(cluster);
        let shuffle = Shuffle::new(self.warps.len() as u64, self.options.seed ^ cluster);
        let order = Vec::from_iter((0..self.warps.len()).map(|at| shuffle.at(at as u64) as usize));
        let mut timeouts = 0;
        let mut changes = self.spaces.mbarriers.changes;
        while self.blocks.iter().any(|block| block.running_warps > 0) {
            if self.round(&order, Patience::Wait)? {
                continue;
            }
            if changes != self.spaces.mbarriers.changes {
                changes = self.spaces.mbarriers.changes;
                timeouts = 0;
            }
            timeouts += 1;
            if timeouts > MAX_TIMEOUTS || !self.round(&order, Patience::TimeOut)? {
                return Err(self.diagnose_hang());
            }
        }
        Ok(self.spaces.counts.unwrap_or_default())
    }

    fn start(&mut self, cluster: u64) {
        self.spaces.reset(cluster, self.options.counts);
        let fuel = self.options.loop_limit / self.warps_per_block as u64;
        for warp in &mut self.warps {
            warp.start(fuel);
            warp.registers.0.clone_from(&self.code.rows);
            for &(special, row) in &self.code.specials {
                warp.registers.0[row] = Row(self.grid.special(special, cluster, warp.first));
            }
        }

        let block_count = self.grid.blocks_per_cluster() as usize;
        let new_warpgroup =
            |_| Warpgroup { pipeline: Pipeline::default(), registers: self.code.register_limit };
        self.blocks.clear();
        for _ in 0..block_count {
            let mut barriers = NamedBarriers::default();
            barriers.orders_everything = block_count == 1 && !self.code.needs_clocks;
            self.blocks.push(Block {
                barriers,
                warpgroups: (0..self.warps_per_block / wgmma::WARPS).map(new_warpgroup).collect(),
                spare_registers: 0,
                running_warps: self.warps_per_block,
            });
        }
        self.cluster_barrier = ClusterBarrier::default();
    }

    /// Gives each warp a turn, and says whether any moved.
    fn round(&mut self, order: &[usize], patience: Patience) -> Outcome<bool> {
        let mut has_moved = false;
        for &at in order {
            has_moved |= self.turn(at, patience)?;
        }
        Ok(has_moved)
    }

    /// Runs the warp at `at` until it blocks, and says whether it moved at all.
    fn turn(&mut self, at: usize, patience: Patience) -> Outcome<bool> {
        let steps = &self.code.steps;
        self.spaces.shared.enter(self.rank(at) as u32);
        match self.warps[at].state {
            State::Ready | State::Exited => {}
            State::Polling => self.warps[at].poll(steps, &mut self.spaces, patience)?,
            State::Waiting(pc) => self.try_to_pass(at, pc)?,
        }
        if self.warps[at].state != State::Ready {
            return Ok(false);
        }
        self.warps[at].run(steps, &mut self.spaces)?;
        match self.warps[at].state {
            State::Ready | State::Polling => {}
            State::Waiting(pc) => self.arrive(at, pc)?,
            State::Exited => self.exit(at)?,
        }
        Ok(true)
    }

    fn rank(&self, at: usize) -> usize {
        at / self.warps_per_block
    }

    /// The positions of the warps in the block of the warp at `at`.
    fn block_of(&self, at: usize) -> Range<usize> {
        let first = self.rank(at) * self.warps_per_block;
        first..first + self.warps_per_block
    }

    /// Those in its warpgroup, which at the end of a block may lack some.
    fn warpgroup_of(&self, at: usize) -> Range<usize> {
        let block = self.block_of(at);
        let first = at - (at - block.start) % wgmma::WARPS;
        first..block.end.min(first + wgmma::WARPS)
    }

    fn rendezvous(&self, pc: usize) -> &'a Rendezvous {
        match &self.code.steps[pc].action {
            Action::Meet(rendezvous) => rendezvous,
            _ => unreachable!("a warp waits only at a rendezvous"),
        }
    }

    /// Does what a warp does once, on coming to the rendezvous at `pc`.
    fn arrive(&mut self, at: usize, pc: usize) -> Outcome {
        let steps = &self.code.steps;
        let line = steps[pc].line;
        let rank = self.rank(at);
        let block = self.block_of(at);
        match self.rendezvous(pc) {
            Rendezvous::Barrier(barrier) => {
                let within = at - block.start;
                let races = &mut self.spaces.shared.races;
                let warps = &mut self.warps[block];
                self.blocks[rank].barriers.arrive(warps, within, (pc, barrier), steps, races)
            }
            &Rendezvous::ClusterArrive { is_relaxed } => {
                let clocks = self.spaces.clocks();
                self.cluster_barrier.arrive(&mut self.warps[at], clocks, is_relaxed, line)
            }
            Rendezvous::ClusterWait => Ok(()),
            Rendezvous::Warpgroup(_) => {
                let live = self.warps[at].live();
                if live.mask != u32::MAX || self.warpgroup_of(at).len() < wgmma::WARPS {
                    let what =
                        format_args!("needs a whole warpgroup of 128 threads, and has fewer");
                    return live.leader(line).fault(Code::KernelDivergent, what);
                }
                Ok(())
            }
        }
    }

    /// Makes a warp ready if the others that it waits for at `pc` have come.
    fn try_to_pass(&mut self, at: usize, pc: usize) -> Outcome {
        let rank = self.rank(at);
        let block = self.block_of(at);
        match self.rendezvous(pc) {
            Rendezvous::Barrier(barrier) => {
                let within = at - block.start;
                let races = &mut self.spaces.shared.races;
                let warps = &mut self.warps[block];
                self.blocks[rank].barriers.recheck(warps, within, barrier, &self.code.steps, races);
            }
            Rendezvous::ClusterArrive { .. } => unreachable!("an arrival does not wait"),
            Rendezvous::ClusterWait => {
                self.cluster_barrier.try_wait(&mut self.warps, at, self.spaces.clocks());
            }
            Rendezvous::Warpgroup(op) => {
                if self.straggler(at).is_none() {
                    self.run_warpgroup(at, op, self.code.steps[pc].line)?;
                }
            }
        }
        Ok(())
    }

    /// A warp of the same warpgroup that is not where the one at `at` is. Compilers give the warps
    /// of a warpgroup different roles, each with its own `setmaxnreg`, so those need only be alike.
    fn straggler(&self, at: usize) -> Option<&Warp> {
        let registers = |state| match state {
            State::Waiting(pc) => match self.rendezvous(pc) {
                &Rendezvous::Warpgroup(WarpgroupOp::SetRegisters { count, .. }) => Some(count),
                _ => None,
            },
            _ => None,
        };
        let own = self.warps[at].state;
        let is_with =
            |other| other == own || registers(own).is_some() && registers(other) == registers(own);
        self.warps[self.warpgroup_of(at)].iter().find(|warp| !is_with(warp.state))
    }

    /// Executes `op` for the whole warpgroup of the warp at `at`, unless it lacks registers.
    fn run_warpgroup(&mut self, at: usize, op: &WarpgroupOp, line: u32) -> Outcome {
        let rank = self.rank(at);
        let members = self.warpgroup_of(at);
        let warps = &mut self.warps[members];
        let Block { warpgroups, spare_registers, .. } = &mut self.blocks[rank];
        let Warpgroup { pipeline, registers } =
            &mut warpgroups[at % self.warps_per_block / wgmma::WARPS];
        match *op {
            WarpgroupOp::Fence => Pipeline::fence(warps),
            WarpgroupOp::Commit => pipeline.commit(),
            WarpgroupOp::Wait { pending } => pipeline.wait(warps, self.spaces.clocks(), pending),
            WarpgroupOp::Multiply(ref multiply) => {
                pipeline.multiply(multiply, warps, &mut self.spaces.shared, line)?;
            }
            WarpgroupOp::SetRegisters { count, is_increase } => {
                if let Some(held) = registers {
                    if count != *held && is_increase != (count > *held) {
                        let what =
                            format_args!("has {held} registers, so {count} is the wrong way");
                        return warps[0].actor(0, line).fault(Code::PtxInvalid, what);
                    }
                    let Some(left) = (*spare_registers + *held).checked_sub(count) else {
                        return Ok(());
                    };
                    *spare_registers = left;
                    *held = count;
                }
            }
        }
        warps.iter_mut().for_each(Warp::resume);
        Ok(())
    }

    fn exit(&mut self, at: usize) -> Outcome {
        let rank = self.rank(at);
        self.blocks[rank].running_warps -= 1;
        if self.blocks[rank].running_warps > 0 {
            return Ok(());
        }
        let warps = &self.warps[self.block_of(at)];
        self.spaces.shared.exit(|races| {
            let mut past = Clock::default();
            for warp in warps {
                races.clocks.release(Lanes { first: warp.first, mask: warp.lanes }, &mut past);
            }
            past
        })
    }

    /// The fault of a cluster in which no warp can move.
    #[cold]
    fn diagnose_hang(&mut self) -> Box<Fault> {
        // The cause is blamed before its effects. A warpgroup that lacks registers leaves its
        // mbarriers without arrivals, and a warp that is stuck at one of those misses its barriers.
        let blame = |at: usize| match self.warps[at].state {
            State::Waiting(pc)
                if matches!(self.rendezvous(pc), Rendezvous::Warpgroup(_))
                    && self.straggler(at).is_none_or(|warp| warp.state != State::Polling) =>
            {
                0
            }
            State::Polling => 1,
            State::Waiting(_) => 2,
            State::Ready | State::Exited => 3,
        };
        let at = (0..self.warps.len()).min_by_key(|&at| blame(at)).unwrap_or(0);
        let mut fault = self.explain_wait(at).expect_err("a warp that is stuck has a fault");

        let mut waiters = BTreeMap::<_, Vec<usize>>::new();
        for (at, warp) in self.warps.iter().enumerate() {
            for pc in warp.positions() {
                let place = (self.rank(at), self.code.steps[pc].line);
                waiters.entry(place).or_default().push(at % self.warps_per_block);
            }
        }
        for ((rank, line), warps) in waiters {
            fault.evidence.push(format!("warps {warps:?} of rank {rank} wait at line {line}"));
        }
        fault
    }

    /// Fails with the reason why the warp at `at` cannot move.
    fn explain_wait(&mut self, at: usize) -> Outcome {
        let steps = &self.code.steps;
        let rank = self.rank(at);
        let State::Waiting(pc) = self.warps[at].state else {
            self.spaces.shared.enter(rank as u32);
            return self.warps[at].poll(steps, &mut self.spaces, Patience::Fail);
        };
        let line = steps[pc].line;
        let by = self.warps[at].live().leader(line);
        match (self.rendezvous(pc), self.straggler(at)) {
            (Rendezvous::Barrier(barrier), _) => {
                let block = self.block_of(at);
                let within = at - block.start;
                self.blocks[rank].barriers.hang(&self.warps[block], within, barrier, line)
            }
            (Rendezvous::ClusterArrive { .. } | Rendezvous::ClusterWait, _) => {
                let what = format_args!("hangs at the cluster's barrier: some warps never arrive");
                by.fault(Code::KernelEndless, what)
            }
            (Rendezvous::Warpgroup(_), Some(straggler)) => {
                let what = format_args!("does not reach an instruction of its whole warpgroup");
                straggler.actor(0, line).fault(Code::KernelDivergent, what)
            }
            (Rendezvous::Warpgroup(_), None) => {
                let spare = self.blocks[rank].spare_registers;
                let what = format_args!(
                    "hangs in setmaxnreg.inc: the pool has only {spare} more registers a thread"
                );
                by.fault(Code::KernelEndless, what)
            }
        }
    }
}
