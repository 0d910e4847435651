//! `jit_mut`, and what `jit` keeps of the shapes that it has seen.

use super::floats;
use minxla::{Array, Code, DType, Device, bucket, grad, jit, jit_mut, tree};
use std::sync::atomic::{AtomicUsize, Ordering};

fn write_row(table: &mut Array, row: &Array) {
    *table = table.add_at(row, 1.0);
}

#[test]
fn state_is_updated_in_place_and_what_is_held_elsewhere_never_changes() {
    for name in ["cpu", "sim"] {
        let device = Device::open(name).unwrap();
        let step = jit_mut(write_row);
        let mut table = Array::zeros([1024, 64], DType::F32).to_device(&device);
        let address = table.device_address().unwrap();
        for row in [0, 1, 1] {
            step(&mut table, &Array::from(row)).unwrap();
        }
        assert_eq!(table.device_address().unwrap(), address);
        assert!(device.memory().peak < 1024 * 64 * 4 * 5 / 4);

        let (held, pending) = (table.clone(), table.get((..3, 0)));
        step(&mut table, &Array::from(2)).unwrap();
        drop(held);
        step(&mut table, &Array::from(2)).unwrap();
        assert_eq!(floats(&pending), [1.0, 2.0, 0.0]);
        assert_eq!(floats(&table.get((..3, 0))), [1.0, 2.0, 2.0]);
    }
}

#[test]
fn an_array_may_be_in_the_state_twice_and_in_the_argument_too() {
    let x = Array::arange(4, DType::F32).to_device(&super::CPU);
    let step = jit_mut(|[a, b]: &mut [Array; 2], c: &Array| {
        (*a, *b) = (a.set(0, 9.0), b.flip([0]) + c);
        c.sum_all()
    });
    let mut state = [x.clone(), x.clone()];
    assert_eq!(floats(&step(&mut state, &x).unwrap()), [6.0]);
    assert_eq!(state.each_ref().map(floats), [[9.0, 1.0, 2.0, 3.0], [3.0; 4]]);
    assert_eq!(floats(&x), [0.0, 1.0, 2.0, 3.0]);

    let slopes = grad(|x: &Array| step(&mut [x.clone(), x.clone()], &x.square()).unwrap())(&x);
    assert_eq!(floats(&slopes), [0.0, 2.0, 4.0, 6.0]);
}

#[test]
fn a_call_that_fails_leaves_the_state_as_it_was() {
    let device = Device::builder().name("cpu").memory_limit(1 << 20).open().unwrap();
    let mut state = Array::arange(3, DType::F32).to_device(&device);
    let step = jit_mut(|state: &mut Array, other: &Array| {
        *state = &*state + other;
        state.expand_dims(1).broadcast_to([3, 1 << 20]).exp()
    });
    let code =
        |state: &mut Array, len| step(state, &Array::ones([len], DType::F32)).unwrap_err().code();
    assert_eq!(code(&mut state, 2), Code::InvalidOperation);
    assert_eq!(code(&mut state, 3), Code::OutOfMemory);
    assert_eq!(floats(&state), [0.0, 1.0, 2.0]);
}

#[test]
fn the_programs_of_many_shapes_are_counted_and_bounded_and_a_hot_one_stays() {
    let device = Device::open("cpu").unwrap();
    let hot_traces = AtomicUsize::new(0);
    let f = jit(|x: &Array| {
        hot_traces.fetch_add(usize::from(x.shape().unwrap() == [1]), Ordering::Relaxed);
        // Its constant makes each program about a quarter of a megabyte.
        let mut rotary = minxla::nn::Rotary::new(2, 1.0);
        rotary.frequencies = vec![1.0; 1 << 16];
        rotary.apply(&x.sum_all().broadcast_to([2 << 16]), &Array::from(1)).get(0)
    });
    let call = |len| {
        tree::eval(&f(&Array::from_slice([len], &vec![0f32; len]).to_device(&device))).unwrap()
    };
    for len in 2..500 {
        call(len);
        if len % 20 == 2 {
            call(1);
        }
    }
    assert_eq!(hot_traces.load(Ordering::Relaxed), 1);
    assert!((32 << 20..70 << 20).contains(&device.memory().programs), "{:?}", device.memory());
    drop(f);
    device.release_memory();
    assert_eq!(device.memory().programs, 0);
}

#[test]
fn padding_to_buckets_compiles_nothing_for_each_length() {
    assert_eq!(
        [0, 8, 9, 17, 25, 41, 42, 49, 1000].map(bucket),
        [8, 8, 16, 24, 32, 48, 48, 64, 1024]
    );
    let device = Device::open("cpu").unwrap();
    let sums = jit(|x: &Array| x.sum([1]));
    let mut programs = Vec::new();
    for len in 33..=48 {
        let x =
            Array::from_slice([2, len], &Vec::from_iter((0..2 * len).map(|it| (it / len) as f32)));
        let padded = x.to_device(&device).pad_to_bucket(-1, 2.0);
        assert_eq!(floats(&sums(&padded)), [96 - 2 * len, 96 - len].map(|it| it as f32));
        programs.push(device.memory().programs);
    }
    assert_eq!(programs.first(), programs.last());
    assert_eq!(floats(&Array::ones([6], DType::F32).pad_to_bucket(0, 5.0))[5..], [1.0, 5.0, 5.0]);
}
