//! What the simulator must catch, each beside the nearest kernel that is right.

use minxla_ptx::{Argument, Geometry, Target};
use minxla_sim::{Memory, Options, Program};
use minxla_toolchain::{Code, Result};
use std::sync::Arc;

/// The line of the first instruction of a body.
const FIRST_LINE: usize = 12;

/// Runs `body` in blocks of 64 threads and returns the 64 words of its buffer, which start as
/// 0, 1, 2, .... `%t` is the thread, and `%g` and `%s` point at its global and shared word.
fn launch(body: &str, blocks: u32, seed: u64) -> Result<Vec<u32>> {
    let text = format!(
        ".version 7.0\n.target sm_80\n.address_size 64
        .entry probe(.param .u64 buffer, .param .u64 fresh) {{
        .reg .b32 %t, %s, %r<4>; .reg .b64 %b, %g; .reg .pred %p;
        .shared .align 16 .b8 tile[256]; .local .b32 own;
        mov.u32 %t, %tid.x;
        ld.param.u64 %b, [buffer];
        mad.wide.u32 %g, %t, 4, %b;
        mov.u32 %s, tile;
        mad.lo.u32 %s, %t, 4, %s;
        {body} }}"
    );
    let memory = Arc::new(Memory::new(1 << 20));
    let (buffer, fresh) = (memory.allocate(256)?, memory.allocate(256)?);
    let mut bytes: Vec<u8> = (0..64u32).flat_map(u32::to_le_bytes).collect();
    memory.write(buffer, &bytes)?;
    let geometry = Geometry::new([blocks, 1, 1], [64, 1, 1], 0);
    let function = Program::load(&text, Target(80), &memory)?.function("probe")?;
    let options = Options { seed, loop_limit: 10_000, ..Options::default() };
    function.launch(&geometry, &[buffer, fresh].map(Argument::pointer), &options)?;
    memory.read(buffer, &mut bytes)?;
    Ok(bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
}

fn run(body: &str) -> Vec<u32> {
    launch(body, 1, 0).unwrap()
}

#[track_caller]
fn fails(body: &str, code: Code) {
    for seed in 0..4 {
        assert_eq!(launch(body, 1, seed).unwrap_err().code(), code);
    }
}

#[test]
fn a_fault_names_kernel_line_and_thread() {
    let error = launch("ld.global.u32 %r0, [%g];\nst.global.u32 [%g+4], %r0;", 1, 0).unwrap_err();
    let expected = format!(
        "error[kernel-out-of-bounds]: a thread of `probe` accessed 4 bytes of global memory at \
         offset 256 of a 256-byte allocation\n  PTX line {}: st.global.u32 [%g+4], %r0; }}\n  \
         thread [63, 0, 0] of block [0, 0, 0]",
        FIRST_LINE + 1
    );
    assert_eq!(error.to_string(), expected);
}

#[test]
fn accesses_must_be_in_bounds_aligned_and_to_written_memory() {
    fails("st.shared.u32 [%s+4], %t;", Code::KernelOutOfBounds);
    fails("st.local.u32 [own+4], %t;", Code::KernelOutOfBounds);
    fails("ld.global.v2.u32 {%r0, %r1}, [%b+4];", Code::KernelMisaligned);
    fails("ld.shared.u32 %r0, [%s];", Code::KernelUninitialized);
    fails("ld.local.u32 %r0, [own];", Code::KernelUninitialized);
    let half_written = "ld.param.u64 %b, [fresh]; st.global.u16 [%b], %t;";
    run(&format!("{half_written} ld.global.u8 %r0, [%b+1];"));
    fails(&format!("{half_written} ld.global.u32 %r0, [%b];"), Code::KernelUninitialized);
}

#[test]
fn lanes_and_warps_need_their_barriers() {
    let exchange = |distance: u32, barrier: &str| {
        format!(
            "st.shared.u32 [%s], %t; {barrier} xor.b32 %r0, %s, {};
             ld.shared.u32 %r1, [%r0]; st.global.u32 [%g], %r1;",
            4 * distance
        )
    };
    assert_eq!(run(&exchange(1, "bar.warp.sync -1;"))[..2], [1, 0]);
    assert_eq!(run(&exchange(32, "bar.sync 0;"))[..2], [32, 33]);
    fails(&exchange(1, ""), Code::KernelRace);
    let across_warps =
        format!("st.shared.u32 [%s], 99; bar.sync 0; {}", exchange(32, "bar.warp.sync -1;"));
    fails(&across_warps, Code::KernelRace);
    fails(&(exchange(1, "bar.sync 0;") + "st.shared.u32 [%s], %t;"), Code::KernelRace);
}

#[test]
fn threads_may_store_one_value_to_one_place() {
    run("st.shared.u32 [tile], 7;");
    fails("st.shared.u32 [tile], %t;", Code::KernelRace);
}

#[test]
fn a_copy_lands_only_when_its_group_is_waited_for() {
    let copy = |wait: &str| {
        format!(
            "cp.async.ca.shared.global [%s], [%g], 4; cp.async.commit_group; {wait} bar.sync 0;
             ld.shared.u32 %r0, [tile+20]; st.global.u32 [%g], %r0;"
        )
    };
    assert_eq!(run(&copy("cp.async.wait_group 0;")), [5; 64]);
    fails(&copy("cp.async.wait_group 1;"), Code::KernelRace);
    fails(&copy("bar.sync 0; cp.async.wait_all; ld.shared.u32 %r0, [tile];"), Code::KernelRace);
}

#[test]
fn threads_must_meet_where_they_say_they_will() {
    let some = |count: u32, rest: &str| format!("setp.lt.u32 %p, %t, {count}; {rest}");
    fails(&some(5, "@%p bar.sync 0;"), Code::KernelDivergent);
    fails(&some(32, "@%p ret; bar.sync 0;"), Code::KernelDivergent);
    fails(&some(32, "@%p bra A; bar.sync 0; ret; A: bar.sync 0;"), Code::KernelDivergent);
    run(&some(16, "@%p shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffff;"));
    fails(&some(16, "@%p shfl.sync.bfly.b32 %r0, %t, 16, 31, 0xffff;"), Code::KernelDivergent);
    fails(
        &some(16, "@%p shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; bar.sync 0;"),
        Code::KernelDivergent,
    );
    fails("shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xffff;", Code::KernelDivergent);
}

#[test]
fn lanes_meet_again_after_loops_of_their_own_lengths() {
    let sums = run("mov.u32 %r0, 0; mov.u32 %r1, 0;
        L: add.u32 %r0, %r0, %r1; add.u32 %r1, %r1, 1; setp.le.u32 %p, %r1, %t; @%p bra L;
        shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1; st.global.u32 [%g], %r0;");
    assert_eq!(sums, (0..64).map(|t| t ^ 1).map(|t| t * (t + 1) / 2).collect::<Vec<_>>());
}

#[test]
fn endless_loops_and_traps_are_reported() {
    fails("L: bra L;", Code::KernelEndless);
    fails("L: bar.sync 0; bra L;", Code::KernelEndless);
    fails("trap;", Code::KernelTrap);
}

#[test]
fn nothing_runs_with_part_of_its_meaning_ignored() {
    fails("mad.hi.sat.s32 %r0, %t, 1, 1;", Code::PtxUnsupported);
    fails("mbarrier.arrive.relaxed.cta.shared.b64 _, [tile];", Code::PtxUnsupported);
    fails("wgmma.fence.sync.aligned;", Code::PtxInvalid);
    fails("add.u64 %r0, %t, 1;", Code::PtxInvalid);
    fails("bra NOWHERE;", Code::PtxInvalid);
}

#[test]
fn the_seed_changes_the_order_of_blocks() {
    let first_block =
        "mov.u32 %r0, %ctaid.x; add.u32 %r0, %r0, 1; atom.global.cas.b32 %r1, [%b], 0, %r0;";
    let firsts: std::collections::HashSet<_> =
        (0..40).map(|seed| launch(first_block, 1000, seed).unwrap()[0]).collect();
    assert!(firsts.len() > 30, "{firsts:?}");
}
