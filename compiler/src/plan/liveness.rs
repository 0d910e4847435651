//! Liveness analysis: the interval of a plan in which each buffer must keep its contents.

use super::buffers::{BufferId, BufferTable, LaunchStep};
use super::step::Step;

/// The times of the first and the last use of a buffer, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LiveRange {
    pub first: usize,
    pub last: usize,
}

impl LiveRange {
    pub fn at(time: usize) -> Self {
        Self { first: time, last: time }
    }
}

/// The live range of each buffer. An alias counts towards the buffer that it resolves to, and has
/// none of its own. Time advances with each launch and each read by the host, in written order.
pub(super) fn live_ranges(steps: &[LaunchStep], buffers: &BufferTable) -> Vec<Option<LiveRange>> {
    let mut analysis = Liveness { buffers, ranges: vec![None; buffers.ids().len()], now: 0 };
    analysis.visit(steps);
    analysis.ranges
}

struct Liveness<'a> {
    buffers: &'a BufferTable,
    ranges: Vec<Option<LiveRange>>,
    now: usize,
}

impl Liveness<'_> {
    fn visit(&mut self, steps: &[LaunchStep]) {
        for step in steps {
            let before = self.now;
            match step {
                Step::Launch(launch) => self.record_use(&launch.operands),
                Step::Repeat { body, .. } => {
                    self.visit(body);
                    self.extend_over_loop(before);
                }
                Step::While { test, flag, body } => {
                    self.visit(test);
                    self.record_use(&[*flag]);
                    self.visit(body);
                    self.extend_over_loop(before);
                }
                Step::Host(_) => {
                    self.record_use(&Vec::from_iter(step.host_operands().into_iter().copied()))
                }
                Step::Case { index, branches } => {
                    self.record_use(&[*index]);
                    for branch in branches {
                        self.visit(branch);
                    }
                }
            }
        }
    }

    fn record_use(&mut self, used: &[BufferId]) {
        self.now += 1;
        for &buffer in used {
            let range = &mut self.ranges[self.buffers.resolve(buffer).index()];
            range.get_or_insert(LiveRange::at(self.now)).last = self.now;
        }
    }

    /// What is live into a loop is needed again by the next iteration, so it lives to the loop's
    /// end.
    fn extend_over_loop(&mut self, before_loop: usize) {
        for range in self.ranges.iter_mut().flatten() {
            if range.first <= before_loop && before_loop < range.last {
                range.last = self.now;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Launch;

    #[test]
    fn what_enters_a_loop_lives_to_its_end_and_what_is_local_does_not() {
        let mut buffers = BufferTable::default();
        let [invariant, local, state, alias] = [(); 4].map(|()| buffers.temporary(4));
        buffers.alias(alias, state);
        let launch = |used: &[BufferId]| {
            Step::Launch(Launch { kernel: 0, operands: used.into(), source: Default::default() })
        };
        let body = vec![launch(&[invariant, local]), launch(&[local]), launch(&[alias])];
        let steps =
            [launch(&[invariant, state]), Step::Repeat { count: 2, body }, launch(&[state])];

        let range = |first, last| Some(LiveRange { first, last });
        assert_eq!(live_ranges(&steps, &buffers), [range(1, 4), range(2, 3), range(1, 5), None]);
    }
}
