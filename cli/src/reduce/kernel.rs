//! Finds the one kernel that is at fault, and cuts it down.

use super::graph::Case;
use super::ptx::Text;
use super::search::{Candidate, Search};
use crate::launch::Job;
use minxla::Result;
use minxla::tooling;
use minxla::tooling::bundle::{BUFFERS, Files, KERNEL, LAUNCH};
use minxla_ptx::{Geometry, Module, Target};
use minxla_sim::{Memory, Options, Program};
use std::sync::Arc;

#[derive(Clone)]
pub struct Kernel {
    job: Job,
    text: Text,
    has_data: bool,
    /// If the simulator finds no fault with the original: how long a cut one may loop.
    loop_limit: Option<u64>,
}

impl Candidate for Kernel {
    const NAMES: &[&str] = &[LAUNCH, KERNEL, BUFFERS];

    fn files(&self) -> Result<Files> {
        self.job.files()
    }

    fn size(&self) -> [usize; 3] {
        let Geometry { grid, block, .. } = self.job.geometry;
        let threads =
            grid.iter().chain(&block).fold(1, |product, &it| (it as usize).saturating_mul(product));
        [self.text.units(), threads, self.job.ptx.len()]
    }

    fn summary(&self) -> String {
        format!(
            "PTX instructions: {}, threads: {}",
            Text::parse(&self.job.ptx).instructions(),
            self.size()[1]
        )
    }

    fn has_data(&self) -> bool {
        self.has_data
    }

    fn is_valid(&self) -> bool {
        self.loop_limit.is_none_or(|limit| self.steady_instructions(limit).is_some())
    }
}

impl Kernel {
    pub fn new(job: Job, has_data: bool) -> Self {
        Self { text: Text::parse(&job.ptx), job, has_data, loop_limit: None }
    }

    fn with(&self, text: Text) -> Self {
        let mut job = self.job.clone();
        job.ptx = text.to_string();
        Self { job, text, ..*self }
    }

    /// The buffers as the simulator leaves them, and how many instructions that takes.
    fn simulate(&self, options: Options) -> Result<(Vec<Vec<u8>>, u64)> {
        let (Job { ptx, entry, geometry, buffers, .. }, memory) =
            (&self.job, Arc::new(Memory::new(u64::MAX)));
        let function =
            Program::load(ptx, Module::parse(ptx)?.target.target.max(Target::HOPPER), &memory)?
                .function(entry)?;
        let upload = |bytes: &[u8]| {
            memory
                .allocate(bytes.len().max(1) as u64)
                .and_then(|at| memory.write(at, bytes).map(|()| at))
        };
        let addresses =
            buffers.values().map(|it| upload(it.bytes())).collect::<Result<Vec<_>>>()?;
        let args = self.job.args()?.into_iter().map(|arg| arg.resolve(|at| addresses[at]));
        let counts = function.launch(
            geometry,
            &function.signature().group_fields(args.collect()),
            &options,
        )?;
        let mut results = Vec::from_iter(buffers.values().map(|it| it.bytes().to_vec()));
        results.iter_mut().zip(addresses).try_for_each(|(bytes, at)| memory.read(at, bytes))?;
        Ok((results, counts.instructions))
    }

    /// How many instructions it executes, if it has no undefined behaviour that the simulator sees,
    /// and gives the same results in two orders of its warps.
    fn steady_instructions(&self, loop_limit: u64) -> Option<u64> {
        let run =
            |seed| self.simulate(Options { seed, loop_limit, counts: true, only_block: None }).ok();
        let (results, count) = run(0)?;
        (run(1)?.0 == results).then_some(count)
    }

    fn forget(&mut self, search: &mut Search) -> Result<()> {
        let blank = Self { job: self.job.anonymous(), has_data: false, ..self.clone() };
        if self.has_data && search.accepts(&blank)? {
            *self = blank;
        }
        Ok(())
    }
}

/// The first kernel of `case` that fails by itself, on what the simulator has in its operands.
pub fn find(case: &Case, search: &mut Search) -> Result<Option<Kernel>> {
    let may_hang = case.has_control() && case.patience.is_none();
    let Some(gpu) = search.judge.gpu().filter(|_| !may_hang) else { return Ok(None) };
    let fuses = search
        .judge
        .manifest(search.settings)
        .settings
        .get("MINXLA_FUSION")
        .is_none_or(|it| it != "off");
    let sim = tooling::simulator(gpu, fuses)?;
    // The failure may be one of planning, or the program too large to simulate.
    for snapshot in
        case.inputs().and_then(|it| tooling::snapshots(&sim, &case.graph, &it)).unwrap_or_default()
    {
        let kernel = Kernel::new(snapshot.try_into()?, case.has_data);
        if search.accepts(&kernel)? {
            return Ok(Some(kernel));
        }
    }
    search.tell("no kernel of the plan fails by itself");
    Ok(None)
}

pub fn reduce(mut kernel: Kernel, search: &mut Search) -> Result<Kernel> {
    search.hold_to(&kernel)?;
    kernel.loop_limit = kernel
        .steady_instructions(Options::default().loop_limit)
        .map(|count| count.saturating_mul(32).max(1 << 16));
    if kernel.loop_limit.is_none() {
        search.tell(
            "the simulator cannot vouch for this kernel, so a cut may bring in undefined behaviour",
        );
    }
    let tidied = kernel.with(kernel.text.clone());
    if !search.accepts(&tidied)? {
        search.tell("the kernel does not fail once its text is tidied, so it is left as it is");
        return Ok(kernel);
    }
    kernel = tidied;
    loop {
        let size = kernel.size();
        for axis in 0..6 {
            for turn in [|_| 1, |it: u32| it.div_ceil(2)] {
                loop {
                    let mut fewer = kernel.clone();
                    let Geometry { grid, cluster, block, .. } = &mut fewer.job.geometry;
                    if axis < 3 {
                        // A grid is made of whole clusters.
                        let side = cluster[axis].max(1);
                        grid[axis] = turn(grid[axis] / side).saturating_mul(side);
                    } else {
                        block[axis - 3] = turn(block[axis - 3]);
                    }
                    if kernel.loop_limit.is_none() || !search.improve(&mut kernel, Some(fewer))? {
                        break;
                    }
                }
            }
        }
        search.cut(
            &mut kernel,
            |it| it.text.units(),
            |it, range| Ok(it.text.without(range, &it.job.entry).map(|text| it.with(text))),
        )?;
        if kernel.size() == size {
            return kernel.forget(search).map(|()| kernel);
        }
    }
}
