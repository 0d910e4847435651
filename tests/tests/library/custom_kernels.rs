//! Kernels that users write in PTX.

use super::{CPU, SIM, floats};
use minxla::{Array, Code, DType, Device, PtxKernel, custom_vjp, grad, jit, scan, vmap};

/// The sum and the product of two arrays. It adds 100 to the sum, so that a test can tell that it ran.
const PTX: &str = "
.version 7.0
.target sm_80
.address_size 64
.entry both(.param .u64 a, .param .u64 b, .param .u64 sum, .param .u64 product) {
    .reg .u32 %i;  .reg .u64 %at;  .reg .f32 %a, %b, %c;
    mov.u32 %i, %tid.x;
    ld.param.u64 %at, [a];  mad.wide.u32 %at, %i, 4, %at;  ld.f32 %a, [%at];
    ld.param.u64 %at, [b];  mad.wide.u32 %at, %i, 4, %at;  ld.f32 %b, [%at];
    add.f32 %c, %a, %b;  add.f32 %c, %c, 0f42C80000;
    ld.param.u64 %at, [sum];  mad.wide.u32 %at, %i, 4, %at;  st.f32 [%at], %c;
    mul.f32 %c, %a, %b;
    ld.param.u64 %at, [product];  mad.wide.u32 %at, %i, 4, %at;  st.f32 [%at], %c;
}";

fn both(a: &Array, b: &Array) -> [Array; 2] {
    PtxKernel::new(PTX, "both")
        .block([3, 1, 1])
        .call(&[a.clone(), b.clone()], |[a, b]| [a + b, a * b])
}

fn counting(device: &Device) -> Array {
    Array::arange(3, DType::F32).to_device(device)
}

#[test]
fn the_kernel_runs_where_it_can_and_the_fallback_elsewhere() {
    let old = Device::open("sim:sm_70").unwrap();
    for (device, mark) in [(&*SIM, 100.0), (&*CPU, 0.0), (&old, 0.0)] {
        let x = counting(device);
        let f = jit(|x: &Array| both(&(x * 2.0), &x.flip([0])).map(|it| it + 1.0));
        assert_eq!(
            f(&x).each_ref().map(floats),
            [[3.0, 4.0, 5.0].map(|it| it + mark), [1.0, 3.0, 1.0]]
        );
        // One array is both arguments, and one result is not used.
        assert_eq!(floats(&jit(|x: &Array| both(x, x)[1].clone())(&x)), [0.0, 1.0, 4.0]);
        let step = |sum: &Array, _: &Array| (both(sum, &x.ones_like())[0].clone(), ());
        let (looped, ()) = scan(step, &x, &Array::arange(20, DType::I32));
        assert_eq!(floats(&looped.get(0)), [20.0 * (1.0 + mark)]);
    }
}

#[test]
fn it_has_the_derivative_of_its_fallback_or_of_a_rule() {
    let x = counting(&SIM);
    assert_eq!(floats(&grad(|x: &Array| both(x, x)[1].sum_all())(&x)), [0.0, 2.0, 4.0]);
    let ruled = custom_vjp(
        |x: &Array| (both(x, x)[1].clone(), x.clone()),
        |x, seed| both(x, seed)[0].clone(),
    );
    assert_eq!(floats(&grad(|x: &Array| ruled(x).sum_all())(&x)), [101.0, 102.0, 103.0]);
    let rows = Array::stack(&[&x, &x], 0);
    assert_eq!(
        floats(&vmap(|x: &Array| both(x, x)[0].clone())(&rows)),
        [0.0, 2.0, 4.0, 0.0, 2.0, 4.0]
    );
}

#[test]
fn a_mistake_is_refused_even_on_the_cpu() {
    let x = counting(&CPU);
    let code = |kernel: PtxKernel| kernel.call(&x, Array::clone).shape().unwrap_err().code();
    assert_eq!(code(PtxKernel::new(PTX, "both")), Code::LaunchInvalid);
    assert_eq!(code(PtxKernel::new(PTX, "other")), Code::KernelMissing);
    assert_eq!(code(PtxKernel::new(PTX.replace(".target sm_80", ""), "both")), Code::PtxInvalid);
}
