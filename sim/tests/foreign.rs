//! PTX as other compilers write it.

use minxla_ptx::{Argument, Geometry, Module, Target};
use minxla_sim::{Memory, Options, Program};
use minxla_toolchain::{Code, Result};
use std::sync::Arc;

/// The eight words of a buffer of zeros at `%b`, after `blocks` of `threads` have run `body`.
fn launch(before: &str, body: &str, blocks: u32, threads: u32) -> Result<Vec<u32>> {
    let text = format!(
        ".version 8.3\n.target sm_90\n.address_size 64\n{before}
        .entry probe(.param.u64 buffer) {{
        .reg.b32 %r<8>; .reg .b64 %b; .reg .b16 %h; .reg .pred %p;
        ld.param::entry.u64 %b, [buffer];
        {body} }}"
    );
    let run = |text: &str| {
        let memory = Arc::new(Memory::new(1 << 20));
        let (buffer, mut bytes) = (memory.allocate(32)?, [0; 32]);
        memory.write(buffer, &bytes)?;
        let function = Program::load(text, Target(90), &memory)?.function("probe")?;
        let geometry = Geometry::new([blocks, 1, 1], [threads, 1, 1], 0);
        function.launch(&geometry, &[Argument::pointer(buffer)], &Options::default())?;
        memory.read(buffer, &mut bytes)?;
        Ok(Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))))
    };
    let words = run(&text)?;
    assert_eq!(run(&Module::parse(&text)?.to_string())?, words, "once it is printed");
    Ok(words)
}

#[test]
fn instructions_give_what_the_manual_defines() {
    for (body, expected) in [
        ("add.cc.u32 %r1, -1, 2; addc.u32 %r0, %r1, 5;", 7),
        ("sub.cc.u32 %r1, 0, 1; subc.cc.u32 %r1, 0, 0; subc.u32 %r0, 9, 3;", 5),
        ("mad.lo.cc.u32 %r1, 0x80000000, 1, 0x80000000; madc.hi.u32 %r0, -1, 4, 10;", 14),
        ("dp4a.s32.u32 %r0, 0xff020100, 0x80030405, 200;", 4 + 6 - 128 + 200),
        ("dp2a.hi.u32.s32 %r0, 0x00030002, 0xff070000, 0;", 14 - 3),
        ("mul24.hi.s32 %r0, 0x00ffffff, 0x10000;", -1),
        ("sad.s32 %r0, -3, 4, 100;", 107),
        ("add.sat.s32 %r0, 0x7ffffff0, 100;", i32::MAX),
        ("prmt.b32.f4e %r0, 0x33221100, 0x77665544, 3;", 0x66554433),
        ("prmt.b32.b4e %r0, 0x33221100, 0x77665544, 0;", 0x55667700),
        ("prmt.b32.ecr %r0, 0x33221100, 0, 2;", 0x22221100),
        ("bmsk.clamp.b32 %r0, 28, 40;", 0xf << 28),
        ("szext.wrap.s32 %r0, 0x1c, 4;", -4),
        ("fns.b32 %r0, 0xaaaaaaaa, 3, -2;", 1),
        ("slct.s32.f32 %r0, 1, 2, 0f80000000;", 1),
        ("testp.subnormal.f32 %p, 0f00000001; selp.b32 %r0, 1, 0, %p;", 1),
        ("cvt.pack.sat.u8.s32.b32 %r0, 300, -5, 0x1234;", 0x1234ff00),
        ("cvt.rn.satfinite.e4m3x2.f32 %h, 1e9, -0.3; cvt.u32.u16 %r0, %h;", 0x7eaa),
        ("mov.b16 %h, 0x7c01; cvt.rn.f16x2.e5m2x2 %r0, %h;", 0x7c000100),
        ("cvt.rn.relu.f16x2.f32 %r0, 1.0, -1.0;", 0x3c000000),
        ("mov.u32 %r0, (1 << 4 | 3) * 2 - ~0;", 39),
        (".reg .v2 .b32 v; mov.v2.b32 v, {1, 2}; mov.v2.b32 v, {v.y, v.x}; mov.b32 %r0, v.r;", 2),
        (".global .u32 t[2][2] = {{1, 2}, {3, 4}}; ld.L1::evict_last.u32 %r0, [t+8];", 3),
        ("{ .local .u32 t; st.u32 [t], 5; { .local .u32 t; st.u32 [t], 6; } ld.u32 %r0, [t]; }", 5),
    ] {
        let words = launch("", &format!("{body} st.global.u32 [%b], %r0;"), 1, 1);
        assert_eq!(words.unwrap()[0] as i32, expected, "{body}");
    }
}

#[test]
fn lanes_learn_of_each_other() {
    let body = "mov.u32 %r0, %laneid; and.b32 %r1, %r0, 1; setp.eq.u32 %p, %r1, 1;
        match.any.sync.b32 %r2, %r1, 15; mov.u32 %r3, %lanemask_lt; @%p activemask.b32 %r3;
        mad.wide.u32 %b, %r0, 8, %b; st.global.v2.u32 [%b], {%r2, %r3};";
    assert_eq!(launch("", body, 1, 4).unwrap(), [5, 0, 10, 10, 5, 3, 10, 10]);
}

#[test]
fn a_comparison_may_set_two_predicates() {
    for (compare, expected) in [
        ("setp.lt.s32 %p|%q, -1, 2;", [1, 0]),
        ("setp.lt.u32 %p|%q, -1, 2;", [0, 1]),
        ("setp.lt.f32 %p|%q, 0f7FC00000, 0f3F800000;", [0, 1]),
        ("setp.eq.u32 %p, 0, 1; setp.lt.and.s32 %p|%q, 3, 2, %p;", [0, 0]),
        ("setp.eq.u32 %p, 0, 1; setp.lt.xor.s32 %p|%q, 3, 2, !%p;", [1, 0]),
        // The low halves are 1 and 2, and the high ones 2 and 1.
        (
            "mov.b32 %r2, 0x40003c00; mov.b32 %r3, 0x3c004000; setp.lt.f16x2 %p|%q, %r2, %r3;",
            [1, 0],
        ),
        ("mov.b32 %r2, 0x40003f80; setp.eq.bf16x2 %p|%q, %r2, %r2;", [1, 1]),
    ] {
        let body = format!(
            ".reg .pred %q; {compare} selp.u32 %r0, 1, 0, %p; selp.u32 %r1, 1, 0, %q;
            st.global.v2.u32 [%b], {{%r0, %r1}};"
        );
        assert_eq!(launch("", &body, 1, 1).unwrap()[..2], expected, "{compare}");
    }
}

#[test]
fn an_indirect_branch_takes_each_lane_to_its_case() {
    let body = "mov.u32 %r0, %tid.x; mov.u32 %r1, 9; setp.ne.u32 %p, %r0, 3;
        cases: .branchtargets B, A, B; @%p brx.idx %r0, cases; bra END;
        A: mov.u32 %r1, 10; bra END;
        B: add.u32 %r1, %r0, 20;
        END: mad.wide.u32 %b, %r0, 4, %b; st.global.u32 [%b], %r1;";
    assert_eq!(launch("", body, 1, 4).unwrap()[..4], [20, 10, 22, 9]);
    assert!(launch("", body, 1, 5).unwrap_err().message().contains("trap"));
    assert_eq!(launch("", "brx.idx %r0, cases;", 1, 1).unwrap_err().code(), Code::PtxInvalid);
}

#[test]
fn calls_pass_registers_and_parameters_and_may_diverge() {
    let functions = "
        .func (.param .b32 out) triple(.param .b32 x);
        .func (.reg .b32 y) odd_tripled(.reg .b32 x) {
            .reg .b32 %r0; .reg .pred %p;
            mov.b32 y, x; and.b32 %r0, x, 1; setp.eq.u32 %p, %r0, 0;
            @%p ret;
            { .param .b32 a; .param .b32 r; st.param.b32 [a], x; call.uni (r), triple, (a); ld.param.b32 y, [r]; }
            ret;
        }
        .func (.param .b32 out) triple(.param .b32 x) {
            .reg .b32 %r0; ld.param::func.b32 %r0, [x]; mul.lo.u32 %r0, %r0, 3; st.param.b32 [out], %r0;
        }";
    let body = "mov.u32 %r0, %tid.x; call (%r1), odd_tripled, (%r0);
        setp.gt.u32 %p, %r0, 5; @%p call (%r1), triple, (%r1);
        mad.wide.u32 %b, %r0, 4, %b; st.global.u32 [%b], %r1;";
    assert_eq!(launch(functions, body, 1, 8).unwrap(), [0, 3, 2, 9, 4, 15, 18, 63]);
}

#[test]
fn what_is_valid_and_not_implemented_is_unsupported() {
    for (before, body) in [
        (".func f() { call f; }", "call f;"),
        (".extern .func f();", "call f;"),
        (".global .u32 x; .global .u64 p = generic(x);", ""),
        (".global .texref t;", ""),
        (".global .u32 t[4];", "ld.global.u32 %r0, t[1];"),
        ("", ".reg .b128 %q;"),
        ("", "mov.u32 %r0, %clock;"),
        ("", "ld.global.L2::cache_hint.u32 %r0, [%b], %b;"),
        ("", "vadd.u32.u32.u32 %r0, %r1.b0, %r2;"),
    ] {
        assert_eq!(
            launch(before, body, 1, 1).unwrap_err().code(),
            Code::PtxUnsupported,
            "{before}{body}"
        );
    }
}

#[test]
fn blocks_race_in_global_memory_unless_something_orders_them() {
    let run = |body: &str| {
        launch("", &format!("mov.u32 %r0, %ctaid.x; add.u32 %r1, %r0, 1; {body}"), 4, 1)
    };
    for racy in [
        "st.global.u32 [%b], %r1;",
        "ld.global.u32 %r2, [%b]; setp.eq.u32 %p, %r0, 2; @%p st.global.u32 [%b], 1;",
        "setp.eq.u32 %p, %r0, 2; @%p ld.global.u32 %r2, [%b]; @!%p red.global.add.u32 [%b], 1;",
    ] {
        // Two blocks at the very same moment may miss each other, but not time after time.
        let error = (0..8).find_map(|_| run(racy).err()).expect(racy);
        assert!(
            error.code() == Code::KernelRace && error.message().contains("another block"),
            "{error}"
        );
    }
    assert_eq!(run("st.global.u32 [%b], 7;").unwrap()[0], 7);
    assert_eq!(run("red.global.add.u32 [%b], %r1;").unwrap()[0], 10);
    let sum_by_swaps = "ld.global.u32 %r2, [%b]; L: add.u32 %r3, %r2, %r1;
        atom.global.cas.b32 %r3, [%b], %r2, %r3; setp.ne.u32 %p, %r3, %r2; mov.u32 %r2, %r3; @%p bra L;";
    assert_eq!(run(sum_by_swaps).unwrap()[0], 10);
    let own_byte =
        "cvt.u64.u32 %b, %r0; { .reg .b64 %at; ld.param.u64 %at, [buffer]; add.u64 %b, %b, %at; }
        ld.global.u8 %r2, [%b]; st.global.u8 [%b], %r1;";
    assert_eq!(run(own_byte).unwrap()[0], 0x04030201);
    let last_sums =
        "{ .reg .b64 %at; mad.wide.u32 %at, %r0, 4, %b; st.global.u32 [%at], %r1; } membar.gl;
        atom.global.inc.u32 %r2, [%b+16], 3; setp.ne.u32 %p, %r2, 3; @%p ret;
        ld.global.v2.u32 {%r2, %r3}, [%b+8]; add.u32 %r2, %r2, %r3; st.global.u32 [%b], %r2;";
    assert_eq!(run(last_sums).unwrap()[..4], [7, 2, 3, 4]);
}

#[test]
fn a_struct_takes_its_fields_in_order() {
    let text = ".version 7.0 .target sm_80 .address_size 64
        .entry k(.param .align 8 .b8 a[16], .param .u32 n, .param .align 4 .b8 b[8]) {}";
    let kernel = minxla_ptx::signature(text, "k").unwrap();
    let scalar = |bits, bytes| Argument::Scalar { bits, bytes };
    let grouped = kernel.group_fields(vec![
        scalar(1, 8),
        scalar(2, 4),
        scalar(3, 4),
        scalar(4, 1),
        scalar(5, 4),
    ]);
    let first = [1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0];
    let second = [4, 0, 0, 0, 5, 0, 0, 0];
    assert_eq!(
        grouped,
        [Argument::Struct(first.into()), scalar(3, 4), Argument::Struct(second.into())]
    );
}
