//! Sorts and selections of every kind, against the reference evaluator.

use crate::kernels::{assert_exact, small};
use minxla::{Device, tooling};
use minxla_compiler::composite::in_total_order;
use minxla_compiler::ops::Relation::{Eq, Gt, Lt, Ne};
use minxla_compiler::ops::{Compound, Movement};
use minxla_compiler::plan::{Plan, compile};
use minxla_compiler::{DType, Literal, Term, Trace, Type};
use minxla_ptx::Target;
use minxla_tests::graphs::wild;
use minxla_tests::nvidia::{assemble, probe};
use rayon::prelude::*;

const DEVICES: [&str; 2] = ["sim:sm_90", "cpu"];

/// Takes two elements of each array in turn.
type Comparator = for<'t> fn(&[Term<'t>]) -> Term<'t>;

/// That of `Array::sort`.
const NAN_LAST: Comparator = |x| x[0].is(Lt, x[1]) | x[0].is(Eq, x[0]) & x[1].is(Ne, x[1]);
/// That of `Array::top_k`.
const NAN_FIRST: Comparator = |x| NAN_LAST(&[x[1], x[0]]);
/// That of `chlo.top_k`.
const TOTAL: Comparator = |x| in_total_order(x[0]).is(Gt, in_total_order(x[1]));
/// An order on small numbers in which no key can be seen.
const BY_DIFFERENCE: Comparator = |x| (x[0] - x[1]).is(Gt, x[0].like(0.0));

/// `arrays` in order, and then where each element was.
fn sorted<'t>(arrays: &[Term<'t>], axis: usize, comparator: Comparator) -> Vec<Term<'t>> {
    let trace = arrays[0].trace();
    let arrays = [arrays, &[arrays[0].positions(axis, DType::I32)]].concat();
    let dtypes = Vec::from_iter(arrays.iter().flat_map(|array| [array.dtype(); 2]));
    let before = trace.scalar_region(&dtypes, |x| vec![comparator(x)]);
    trace.apply_all(Compound::sort(axis, before), &arrays)
}

fn first<'t>(x: &[Term<'t>], axis: usize, count: usize, comparator: Comparator) -> Vec<Term<'t>> {
    sorted(x, axis, comparator).iter().map(|array| array.narrow(axis, 0, count)).collect()
}

fn plan(shape: &[usize], body: impl for<'t> FnOnce(Term<'t>) -> Vec<Term<'t>>) -> Plan {
    let graph = Trace::build([&Type::new(DType::F32, shape)], |_, x| body(x[0]));
    compile(&graph.unwrap(), Target(90)).unwrap()
}

#[test]
fn every_type_is_sorted_and_selected_in_both_directions() {
    for &dtype in DType::NATIVE {
        let input = [wild(Type::new(dtype, [3, 131]), 1)];
        assert_exact(&DEVICES, &input, |x| {
            let mut comparators = vec![NAN_LAST, NAN_FIRST];
            comparators.extend(dtype.is_float().then_some(TOTAL));
            let mut results = Vec::new();
            for comparator in comparators {
                results.extend(sorted(x, 1, comparator));
                results.extend(first(&[x[0].narrow(1, 1, 130)], 1, 7, comparator));
            }
            results
        });
    }
}

#[test]
fn selections_of_every_size() {
    let cases: [(DType, &[usize], usize, usize); 13] = [
        (DType::F32, &[70, 64], 1, 2),
        (DType::Bf16, &[19, 4], 1, 1),
        (DType::U8, &[3, 90], 1, 20),
        (DType::F32, &[2, 1001], 1, 128),
        (DType::I16, &[300, 5], 0, 17),
        (DType::F32, &[8192], 0, 3),
        // These take a tournament, with byes and without.
        (DType::F16, &[10_007], 0, 50),
        (DType::F64, &[4400, 2], 0, 100),
        (DType::I32, &[8999], 0, 300),
        // These keep too many for the minima of threads, and the last too many for any selection.
        (DType::F32, &[2500], 0, 700),
        (DType::U8, &[2, 260], 1, 129),
        (DType::I64, &[1500], 0, 1024),
        (DType::F32, &[2500], 0, 2100),
    ];
    for (dtype, shape, axis, count) in cases {
        let input = [wild(Type::new(dtype, shape), 2)];
        assert_exact(&["sim:sm_60", "cpu"], &input, |x| first(x, axis, count, NAN_FIRST));
    }
    let input = [small(DType::F32, &[4100], 1)];
    assert_exact(&DEVICES, &input, |x| first(x, 0, 9, BY_DIFFERENCE));
}

/// These give a threshold the least help.
#[test]
fn selections_from_rows_that_are_in_order_or_all_equal() {
    let ramp = Literal::from_fn(Type::new(DType::U32, [4096]), |position| position as u64);
    assert_exact(&DEVICES, &[ramp], |x| {
        let rows = [x[0], -x[0], x[0] | f64::from(u32::MAX), x[0] & 511.0];
        let few = rows.iter().flat_map(|&row| first(&[row], 0, 64, NAN_LAST));
        few.chain(first(&[rows[2].narrow(0, 0, 1001)], 0, 200, NAN_LAST)).collect()
    });
}

#[test]
fn any_part_of_a_sort_can_be_used() {
    assert_exact(&DEVICES, &[small(DType::F32, &[3, 200], 1)], |x| {
        let mut results = Vec::new();
        for (row, (start, count)) in [(195, 5), (3, 4), (170, 10)].into_iter().enumerate() {
            let both = sorted(&[x[0].narrow(0, row, 1)], 1, NAN_LAST);
            results.push(both[0].narrow(1, start + 1, count - 1));
            let reversed = both[1].apply(Movement::Reverse(vec![1]));
            results.push(reversed.narrow(1, 200 - start - count, count));
        }
        results
    });
}

#[test]
fn later_keys_break_ties() {
    let lexicographic: Comparator = |x| x[2].is(Lt, x[3]) | x[2].is(Eq, x[3]) & x[0].is(Gt, x[1]);
    // The longer rows get a radix sort, which changes from one word of the keys to the next.
    for shape in [[4, 100], [1, 4100]] {
        let inputs = [1, 2].map(|seed| small(DType::I8, &shape, seed));
        assert_exact(&DEVICES, &inputs, |x| sorted(x, 1, lexicographic));
        assert_exact(&DEVICES, &inputs, |x| first(x, 1, 11, lexicographic));
    }
}

/// The reference would take too long.
#[test]
fn long_rows_on_any_axis() {
    for (device, dtype, [outer, length, inner]) in [
        ("sim:sm_90", DType::I32, [1, 17_001, 1]),
        ("sim:sm_60", DType::I16, [2, 4100, 8]),
        ("sim:sm_75", DType::U8, [270, 4097, 1]),
        ("cpu", DType::I64, [1, 100_003, 1]),
        ("cpu", DType::Bool, [1, 50_000, 1]),
        ("cpu", DType::I32, [3, 20_000, 2]),
    ] {
        let input = [wild(Type::new(dtype, [outer, length, inner]), 3)];
        let graph = Trace::build([input[0].ty()], |_, x| sorted(x, 1, NAN_LAST)).unwrap();
        let got = tooling::run(&Device::open(device).unwrap(), &graph, &input).unwrap();
        let [keys, values, positions] = [&input[0], &got[0], &got[1]]
            .map(|array| Vec::from_iter(array.scalars().map(|element| element.to_int())));
        for line in 0..outer * inner {
            let at = |i: usize| (line / inner * length + i) * inner + line % inner;
            let mut expected = Vec::from_iter((0..length).map(|i| (keys[at(i)], i as i128)));
            expected.sort();
            let got = (0..length).map(|i| (values[at(i)], positions[at(i)]));
            assert!(got.eq(expected), "line {line} of {} on {device}", input[0].ty());
        }
    }
}

#[test]
fn a_comparator_that_is_no_order_gives_elements_of_the_row() {
    let inconsistent: Comparator = |x| ((x[0] * 3.0 + x[1]) & 1.0).is(Eq, x[0].like(0.0));
    let input = [wild(Type::new(DType::I32, [2500]), 1)];
    let graph = Trace::build([input[0].ty()], |_, x| {
        [sorted(x, 0, inconsistent)[1], first(&[-x[0]], 0, 9, inconsistent)[1]].into()
    });
    for device in DEVICES {
        let got = tooling::run(&Device::open(device).unwrap(), graph.as_ref().unwrap(), &input);
        for positions in got.unwrap() {
            assert!(positions.scalars().all(|position| (0..2500).contains(&position.to_int())));
        }
    }
}

#[test]
fn a_selection_reads_its_rows_once_and_a_long_sort_takes_a_few_passes() {
    for (shape, count, launches) in
        [([32, 128_000], 50, 2), ([10_000, 64], 2, 1), ([32, 128_000], 160, 2)]
    {
        let plan = plan(&shape, |x| first(&[x / 0.8], 1, count, TOTAL));
        assert_eq!(plan.launches().len(), launches);
        assert!(plan.traffic_bytes() < 4 * shape[0] * shape[1] * 11 / 10, "{plan}");
    }
    let last = plan(&[1 << 20], |x| vec![sorted(&[x], 0, NAN_LAST)[1].narrow(0, (1 << 20) - 5, 5)]);
    assert!(last.arena_bytes < 1 << 16, "{last}");
    assert_eq!(plan(&[1 << 26], |x| sorted(&[x], 0, NAN_LAST)).launches().len(), 8);
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn the_kernels_assemble_without_spills() {
    let types = [(DType::F32, 8192), (DType::I64, 1000), (DType::U16, 5000)];
    let graph =
        Trace::build(&types.map(|(dtype, length)| Type::new(dtype, [3, length])), |_, x| {
            let by_minima = first(&x[..1], 1, 50, TOTAL);
            let by_radix = first(&x[1..2], 1, 200, NAN_LAST);
            [by_minima, by_radix, sorted(&x[2..], 1, NAN_LAST)].concat()
        });
    let assemblers = [("ptxas-11", 60), ("ptxas-12", 90), ("ptxas-13", 121)];
    assemblers.par_iter().for_each(|&(piece, sm)| {
        let ptxas = probe(piece);
        for kernel in compile(graph.as_ref().unwrap(), Target(sm)).unwrap().kernels {
            let cubin = assemble(&ptxas, &kernel.ptx, Target(sm)).unwrap();
            assert_eq!(cubin.spill_bytes(), Some(0), "{} on sm_{sm}", kernel.name);
        }
    });
}
