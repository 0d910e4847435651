//! Bad arguments give errors that say what and where.

use super::{counting, on_sim};
use minxla::index::{Ellipsis, Step};
use minxla::{
    Array, Code, Conv, DType, Device, Padding, cond, grad, jit, jvp, nn, random, scan, tree, vjp,
    vmap, while_loop,
};

#[test]
fn a_mistake_travels_with_its_operation_shapes_and_line() {
    let (sum, line) = (counting(&[2, 3]) + counting(&[4]), line!());
    let error = grad(|x: &Array| x.sum_all())(&jit(|x: &Array| x.exp())(&sum.t()))
        .to_vec::<f32>()
        .unwrap_err();
    assert_eq!(error.code(), Code::InvalidOperation);
    assert_eq!(
        error.message(),
        "add(f32[2, 3], f32[4]): the shapes [2, 3] and [4] do not broadcast together"
    );
    assert!(
        matches!(error.evidence(), [place] if place.contains(&format!("mistakes.rs:{line}:"))),
        "{error}"
    );
}

#[test]
fn no_bad_argument_panics() {
    let (x, image, huge) = (counting(&[2, 3]), counting(&[1, 4, 4, 2]), usize::MAX);
    let ints = x.astype(DType::I32);
    let conv = |options: Conv| image.conv(&counting(&[3, 3, 2, 2]), &options);
    for (array, expected) in [
        (x.reshape([4]), "reshape(f32[2, 3]): [4] has another number of elements"),
        (x.reshape([huge, huge, 0]), "more than 2^48 elements"),
        (x.transpose([0, -2]), "axis 0 is named twice"),
        (x.sum([2]), "there is no axis 2"),
        (x.mean([0, 0]), "axis 0 is named twice"),
        (x.max([isize::MIN]), "there is no axis"),
        (x.softmax(-3), "there is no axis -3"),
        (x.slice(1..huge, 0), "is outside axis 0"),
        (x.slice(0..0, 0).max([0]), "has no extreme"),
        (x.broadcast_to([3]), "has fewer axes"),
        (x.broadcast_to([3, 3]), "does not broadcast"),
        (x.matmul(&x), "matmul(f32[2, 3], f32[2, 3]): axes [1] and [0] differ in length"),
        (x.matmul(&Array::from(1.0f32)), "needs an axis"),
        (
            Array::zeros([1 << 40, 1, 1, 1], DType::F32)
                .matmul(&Array::zeros([1 << 40, 1, 1], DType::F32)),
            "2^48",
        ),
        (Array::zeros([1 << 40, 1], DType::I8).less(Array::zeros([1 << 40], DType::I8)), "2^48"),
        (x.sum([0]).trace(), "there is no axis 1"),
        (&x & &x, "does not take f32"),
        (x.astype(DType::U8) + 300, "300 does not fit u8"),
        (Array::concatenate(&[&x; 0], 0), "nothing to join"),
        (Array::concatenate(&[&x, &x.t()], 0), "may differ only along axis 0"),
        (Array::from_slice([2, 2], &[1, 2, 3]), "i32[2, 2] takes 16 bytes, not 12"),
        (Array::zeros([1; 40], DType::F32), "32 axes"),
        (random::normal(&x, [3]), "a key is a u32[2]"),
        (random::uniform(&random::key(0), [huge, 2]), "2^48"),
        (x.conv(&x, &Conv::new()), "needs a batch axis"),
        (conv(Conv::new().stride([0]).padding(Padding::Same)), "strides and dilations"),
        (conv(Conv::new().dilation([huge]).padding(Padding::Same)), "strides and dilations"),
        (conv(Conv::new().stride([1, 1, 1])), "3 strides were given for 2 spatial axes"),
        (conv(Conv::new().groups(0)), "at least one group"),
        (conv(Conv::new().groups(2)), "the input has 2 features"),
        (conv(Conv::new().padding(Padding::Explicit(vec![(huge, huge)]))), "too large"),
        (image.max_pool([0], [1], Padding::Same), "a window must cover"),
        (
            grad(|x: &Array| x.max_pool([1 << 15], [1], Padding::Same).sum_all())(&Array::zeros(
                [1, 1 << 15, 1 << 15, 1],
                DType::F32,
            )),
            "2^48",
        ),
        (grad(|x: &Array| x.exp())(&x), "must return one float with no axes, not f32[2, 3]"),
        (grad(|x: &Array| x.mean([0, 1]))(&x.astype(DType::I32)), "only floats"),
        (&x + x.to_device(&Device::open("sim").unwrap()), "two devices"),
        (x.get((0, 0, 0)), "the index names 3 axes"),
        (x.get(Step(std::ops::Range { start: 1, end: 0 }, -1)), "write 1..=1"),
        (x.get(..0).take(&ints, 0), "has no positions"),
        (nn::binary_cross_entropy(&x, &x.get(0)), "the shapes differ"),
        (minxla::value_and_grad(|_: &Array| ())(&x).1, "not nothing"),
        (x.get(-3), "-3 is outside an axis of length 2"),
        (x.get((Ellipsis, Ellipsis)), "only one ellipsis"),
        (x.get(Step(.., 0)), "a step cannot be 0"),
        (x.get(x.greater(0)), "for a mask, use `select`"),
        (x.get((&ints, ints.t())), "do not broadcast together"),
        (x.set(0, &x), "does not broadcast to [3]"),
        (ints.set(0, u64::MAX), "does not fit i32"),
        (x.take_along_axis(&ints.get(0), 0), "the positions need 2 axes"),
        (x.dynamic_slice(&ints, 1, 0), "another number of elements"),
        (x.dynamic_slice(&0.into(), huge, 0), "does not fit"),
        (x.dynamic_update_slice(&x.t(), &0.into(), 0), "only along axis 0"),
        (x.squeeze(0), "has length 2, not 1"),
        (x.pad([(huge, 0)], 0.0), "a padding for each axis"),
        (x.split::<2>(1)[0].clone(), "does not divide into 2"),
        (x.top_k(4)[0].clone(), "is outside axis 1"),
        (x.get(..0).argmax(0), "has no extreme"),
        (x.get(0).tril(0), "there is no axis -2"),
        (Array::eye(huge, DType::F32), "2^48"),
        (Array::einsum("ij,jk", &[&x]), "is for 2 arrays"),
        (Array::einsum("i", &[&x]), "does not name the axes"),
        (Array::einsum("ij,jk", &[&x, &x]), "has length 2, and elsewhere 3"),
        (Array::einsum("ij->k", &[&x]), "each letter of the result"),
        (Array::einsum("i.j", &[&x]), "`.` is no letter"),
        (random::randint(&random::key(0), [1], 3..3), "is empty"),
        (random::fold_in(&random::key(0), 0.5), "must be an integer"),
        (nn::cross_entropy(&x, &ints), "integers of shape [2]"),
        (nn::squared_error(&x, &x.get(0)), "the shapes differ"),
        (nn::dropout(&random::key(0), &x, 1.0), "a rate of 1"),
        (
            vmap(|(a, _): &(Array, Array)| a.clone())(&(x.clone(), x.t())),
            "first axes have one length",
        ),
        (vmap(|x: &Array| x.reshape([1; 32]))(&x.get(0)), "32 axes"),
        (
            scan(|c: &Array, x: &Array| (c + x, ()), &0f32.into(), &x).0,
            "carry: it is f32[3], not f32[]",
        ),
        (scan(|c: &Array, (): &()| (c.clone(), ()), &x, &()).0, "it needs arrays"),
        (cond(&x, || x.clone(), || x.clone()), "one bool with no axes"),
        (
            cond(&true.into(), || vec![x.clone()], || vec![x.t()]).remove(0),
            "`0` is f32[3, 2], not f32[2, 3]",
        ),
        (while_loop(|x: &Array| x.any([0, 1]), Array::t, &x), "the body changes the state"),
        (
            grad(|x: &Array| while_loop(|x: &Array| x.less(9), Array::exp, x))(&1f32.into()),
            "how often a loop runs",
        ),
        (jvp(Array::exp, &x, &ints).1, "it is i32[2, 3], not f32[2, 3]"),
        (vjp(Array::t, &x).1(&x), "cotangents are not like the result"),
        (
            tree::zip_map(&vec![x.clone()], &Vec::new(), |a, b| a + b).remove(0),
            "`len()` is 0, not 1",
        ),
    ] {
        let error = array.shape().unwrap_err();
        assert!(
            error.message().contains(expected)
                && error.to_string().contains("at tests/tests/library/mistakes.rs"),
            "{expected}: {error}"
        );
    }
    assert!(x.item::<f32>().is_err() && x.to_vec::<f64>().is_err());
    let too_large = on_sim(Array::zeros([1 << 44], DType::F32)).to_vec::<f32>();
    assert_eq!(too_large.unwrap_err().code(), Code::OutOfMemory);
}
