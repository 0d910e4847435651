//! Every diagnostic code: that something provokes it, and that it is explained.

use crate::assembler::with_fake_ptxas;
use crate::{LAUNCH, MINXLA, PTX, doctor, host, minxla, scale, with_job, with_network};
use minxla::Code::{self, *};
use minxla_compiler::{DType, Graph, Type, ops::Op};
use minxla_tests::machine::Machine;
use minxla_tests::run::Run;
use minxla_tests::{assert_file_holds, nvidia};

/// Something that makes minxla report `code`. A new code fails here until it has one.
fn provoke(code: Code) -> String {
    let gpu = Machine::with_gpu;
    let output = |run: Run| run.stdout + &run.stderr;
    let total = |machine: Machine| output(host(&machine, &["total=10"]));
    let failing = |call: &str| total(gpu().set("STANDIN_FAIL", call).set("MINXLA_TIMEOUT", "3"));
    let ptxas = |version, sm| total(gpu().fake_ptxas_in("opt/cuda/bin", version, &[sm], "exit 1"));
    let convolve = |machine: Machine| output(host(&machine, &["convolve"]));
    let cudnn = |name, value| convolve(gpu().with_cudnn().set(name, value));
    let cublas = |name, value| output(host(&gpu().with_cudnn().set(name, value), &["dense"]));
    let job = |file, text: String| output(scale(&with_job(gpu()).file(file, text), "sim"));
    let program = |text: &str| output(minxla(&gpu().file("a.mlir", text), "run a.mlir"));
    let kernel = |ending: &str| {
        job(
            "job/kernel.ptx",
            PTX.replace("ret;", &format!(".shared .b32 s; .reg .pred %p; {ending} ret;")),
        )
    };
    let examine =
        |call| output(doctor(&gpu().set("STANDIN_FAIL", call).set("MINXLA_TIMEOUT", "2"), &[]));
    let reduce = |script| {
        let machine = with_network(Machine::bare()).script("test", script);
        output(minxla(&machine, "reduce net.mlir --output out --test test"))
    };
    let with_real = |folder| gpu().ptxas_in(folder, &nvidia::ptxas("ptxas-12"));
    let sums = |machine: Machine| output(host(&machine, &["sums"]));
    let nccl = |name, value| sums(Machine::with_gpus(2).set(name, value));
    let on_two_cpus = |action| {
        let machine = Machine::bare().set("MINXLA_DEVICE", "cpu").set("MINXLA_DEVICE_COUNT", "2");
        output(host(&machine, &[action]))
    };
    match code {
        SettingInvalid => total(gpu().set("MINXLA_TIMEOUT", "soon")),
        FileUnreadable => job("job/launch.json", LAUNCH.replace("kernel.ptx", "gone.ptx")),
        FileInvalid => job("in.safetensors", String::new()),
        FileUnwritable => output(scale(&with_job(gpu()).file("out.safetensors/x", ""), "sim")),
        CacheUnusable => total(with_fake_ptxas("exit 1").file("home", "").set("TMPDIR", "@/")),
        InvalidOperation => output(host(&gpu(), &["mistake"])),
        Recompiled => output(host(&gpu(), &["reshape"])),
        OutOfMemory => failing("cuMemAlloc_v2=2"),
        WrongResult => output(doctor(
            &with_real("real")
                .script("opt/cuda/bin/ptxas", "sed s/add.rn/sub.rn/ | @/real/ptxas \"$@\""),
            &[],
        )),
        Internal => {
            let mut broken = Graph::default();
            broken.outputs =
                vec![Graph::default().push(Op::Parameter(Type::new(DType::F32, [])), &[]).unwrap()];
            broken.verify().unwrap_err().to_string()
        }
        ReduceNoFailure => reduce("exit 1"),
        ReduceFlaky => reduce("mkdir @/once"),
        ReduceInterrupted => reduce("kill -INT $PPID"),
        LibraryBroken => total(gpu().file("usr/lib/libcuda.so.1", "")),
        LibraryCrashed => examine("cuInit=abort"),
        LibraryHung => examine("cuInit=hang"),
        DriverMissing => total(Machine::bare()),
        DriverStub => total(gpu().set("LD_LIBRARY_PATH", nvidia::stubs())),
        DriverTooOld => total(gpu().set("STANDIN_DRIVER_VERSION", "10020")),
        DriverMismatch => failing("cuInit=803"),
        DriverError => failing("cuInit=12345"),
        NoDevice => failing("cuInit=100"),
        DevicesHidden => total(gpu().set("STANDIN_DEVICES", "0").set("CUDA_VISIBLE_DEVICES", "")),
        DevicePermission => total(
            gpu()
                .set("STANDIN_DEVICES", "0")
                .file("dev/nvidia0", "")
                .mode("dev/nvidia0", 0)
                .unprivileged(),
        ),
        DeviceBusy => failing("cuDevicePrimaryCtxRetain=46"),
        MpsFailed => failing("cuInit=805"),
        FabricManagerMissing => failing("cuInit=802"),
        UvmBroken => failing("cuInit=999"),
        GpuTooOld => total(gpu().set("STANDIN_SM", "52")),
        ForkedProcess => output(host(&gpu(), &["fork=dense"])),
        DevicePoisoned => failing("cuLaunchKernel=700"),
        PtxasMissing => total(gpu()),
        PtxasNotExecutable => total(gpu().file("opt/cuda/bin/ptxas", "")),
        PtxasTooOld => ptxas("11.7.99", 86),
        PtxasTooNew => ptxas("14.0.1", 90),
        PtxasKnownBad => ptxas("12.3.103", 90),
        PtxasTimeout => total(with_fake_ptxas("sleep 600").set("MINXLA_TIMEOUT", "3")),
        PtxasCrashed => total(with_fake_ptxas("kill -KILL $$")),
        PtxasRejected => total(with_fake_ptxas("yes fatal | head -99 >&2; exit 255")),
        CubinRefused => {
            total(with_real("opt/cuda/bin").set("STANDIN_FAIL", "cuModuleLoadDataEx=209@1"))
        }
        PtxTooNew => failing("cuModuleLoadDataEx=222"),
        JitRejected => failing("cuModuleLoadDataEx=218"),
        JitTimeout => failing("cuModuleLoadDataEx=hang"),
        NoAssembler => failing("cuModuleLoadDataEx=221"),
        KernelMissing => failing("cuModuleGetFunction=500"),
        WgmmaUnavailable => total(gpu().set("STANDIN_DRIVER_VERSION", "11080")),
        WgmmaFailed => output(host(&crate::wgmma::miscompiling(), &["rotations=1"])),
        CudnnMissing => convolve(gpu()),
        CudnnIncomplete => convolve(gpu().with_cudnn().without("lib/libcudnn_graph.so.9")),
        CudnnMixed => cudnn("STANDIN_CUDNN_FAIL", "cudnnCreate=1002"),
        CudnnTooOld => cudnn("STANDIN_CUDNN_VERSION", "8204"),
        CudnnUnsupportedVersion => cudnn("STANDIN_CUDNN_VERSION", "100000"),
        CudnnKnownBad => cudnn("STANDIN_CUDNN_VERSION", "91000"),
        CudnnWrongCuda => cudnn("STANDIN_CUDNN_CUDA", "14000"),
        CudnnGpuUnsupported => cudnn("STANDIN_SM", "61"),
        CudnnInitFailed => cudnn("STANDIN_CUDNN_FAIL", "cudnnCreate=1001"),
        CudnnEnginesFailed => cudnn("STANDIN_CUDNN_FAIL", "cudnnBackendExecute=5000"),
        CudnnWrongResult => cudnn("STANDIN_CUDNN_FLAWS", "0=wrong"),
        CublasFailed => cublas("STANDIN_CUBLAS_FAIL", "cublasLtMatmul=13"),
        CublasWrongResult => cublas("STANDIN_CUBLAS_FLAWS", "7=wrong"),
        NcclMissing => sums(gpu().set("STANDIN_DEVICES", "2")),
        NcclMismatch => nccl("STANDIN_NCCL_VERSION", "21304"),
        NcclSharedMemory => nccl("STANDIN_NCCL_FLAW", "shm"),
        NcclNetwork => nccl("STANDIN_NCCL_FLAW", "interface"),
        NcclPeerAccess => nccl("STANDIN_NCCL_FLAW", "wrong"),
        NcclFailed => nccl("STANDIN_NCCL_FAIL", "ncclCommInitRankConfig=3"),
        // It takes two processes, which the plugin's tests have.
        NcclSharedGpu => minxla_toolchain::nccl::diagnose("", "Duplicate GPU").to_string(),
        RankLost => on_two_cpus("absent"),
        RankMismatch => on_two_cpus("gathering"),
        TuningMissed => convolve(
            gpu().with_cudnn().file("none", "minxla tuning 1").set("MINXLA_TUNE_FILE", "none"),
        ),
        TrialFatal => {
            let machine = gpu().with_cudnn().set("STANDIN_CUDNN_FLAWS", "0=fault");
            host(&machine, &["convolve"]);
            convolve(machine.set("STANDIN_CUDNN_FLAWS", ""))
        }
        ProgramInvalid => program("module {"),
        ProgramUnsupported => program("\"stablehlo.infeed\"() : () -> ()"),
        CallbackFailed => program(
            "func.func @main() -> tensor<f32> {
               %0 = stablehlo.custom_call @minxla.callback() {backend_config = \"0\"} : () -> tensor<f32>
               return %0 : tensor<f32>
             }",
        ),
        PtxInvalid => kernel("bra NOWHERE;"),
        PtxUnsupported => kernel("mad.hi.sat.s32 %t, %t, 1, 1;"),
        LaunchInvalid => job("job/launch.json", LAUNCH.replace("[3, 1, 1]", "[2000]")),
        KernelOutOfBounds => kernel("st.global.f32 [%x+400], %f1;"),
        KernelMisaligned => kernel("st.global.f32 [%x+1], %f1;"),
        KernelRace => kernel("st.shared.u32 [s], %t;"),
        KernelUninitialized => kernel("ld.shared.u32 %t, [s];"),
        KernelDivergent => kernel("setp.eq.u32 %p, %t, 0; @%p bar.sync 0;"),
        KernelEndless => kernel("L: bra L;"),
        KernelTrap => kernel("trap;"),
        _ => panic!("no test provokes {code}"),
    }
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn each_is_provoked_and_is_short_and_has_a_fix_if_the_machine_is_at_fault() {
    for &code in Code::ALL {
        let output = provoke(code);
        let (_, text) = output
            .split_once(&format!("[{code}]: "))
            .unwrap_or_else(|| panic!("no {code} in {output}"));
        let rest = text
            .lines()
            .skip(1)
            .take_while(|line| line.starts_with("  ") || line.starts_with("fix: "));
        let rest: Vec<_> = rest.collect();
        let is_the_programs = ["file-", "program-", "kernel-", "launch-", "invalid-", "internal"]
            .iter()
            .any(|it| code.name().starts_with(it))
            || matches!(code, PtxInvalid | PtxUnsupported);
        assert!(
            rest.len() < 12 && (is_the_programs || rest.last().unwrap().starts_with("fix: ")),
            "{output}"
        );
    }
}

#[test]
fn each_is_explained_by_the_command_and_alike_in_the_docs() {
    let (machine, mut page) = (Machine::bare(), String::new());
    let list = machine.run(MINXLA, &["explain"]).quietly().stdout;
    for (code, listed) in Code::ALL.iter().zip(list.lines().chain(std::iter::repeat(""))) {
        let text = machine.run(MINXLA, &["explain", code.name()]).quietly().stdout;
        let explanation = text.strip_prefix(&format!("{code}: ")).unwrap();
        let (summary, details) =
            explanation.split_once("\n\n").unwrap_or_else(|| panic!("{code} has no details"));
        assert!(
            details.len() > 80 && listed.starts_with(code.name()) && listed.ends_with(summary),
            "{code}"
        );
        page += &format!("\n## {code}\n\n{explanation}");
    }
    let title = "# Diagnostic codes\n\n`minxla explain CODE` prints the same text. It is written in `toolchain/src/code.rs`.\n";
    assert_file_holds("docs/codes.md", &format!("{title}{page}"));
}

#[test]
fn a_code_is_understood_as_it_is_pasted() {
    let explain = |text| Machine::bare().run(MINXLA, &["explain", text]);
    for text in ["error[driver-stub]:", "DriverStub", "DRIVER_STUB"] {
        explain(text).quietly().printed(&["driver-stub: "]);
    }
    explain("driver-stab").ended(2, &["the nearest is `driver-stub`"]);
    explain("42").ended(2, &["`minxla explain` lists them all"]);
}

#[test]
fn more_or_less_is_said_on_request() {
    let machine = with_job(with_fake_ptxas("seq 50 >&2; exit 1")).file("usr/lib/libcuda.so.1", "");
    let lines = |machine: &Machine| scale(machine, "cuda").ended(0, &[]).stderr.lines().count();
    assert_eq!(lines(&machine), 12);
    machine
        .run(MINXLA, &["run", "job/launch.json", "--input", "in.safetensors", "--verbose"])
        .ended(0, &["\n  50\n", "note[library-broken]"]);
    let machine = machine.set("MINXLA_LOG", "debug");
    assert!(lines(&machine) > 50 && lines(&machine.set("MINXLA_LOG", "off")) == 0);
}

#[test]
fn the_library_prints_only_that_auto_left_the_gpu() {
    let broken = with_fake_ptxas("echo noise >&2; exit 1")
        .with_cudnn()
        .set("STANDIN_CUDNN_FAIL", "cudnnCreate=1001");
    assert_eq!(host(&broken, &["convolve", "findings-unread"]).quietly().stdout, "");
    let machine = Machine::bare().set("MINXLA_DEVICE", "auto");
    let run = host(&machine, &["dense", "findings-unread"]).ended(0, &[]);
    assert_eq!(
        run.stderr,
        "minxla: using the CPU: no NVIDIA driver (libcuda.so.1) was found [driver-missing]\n"
    );
    host(&machine.set("MINXLA_LOG", "off"), &["dense"])
        .quietly()
        .printed(&["note[driver-missing]"]);
}

#[test]
fn traces_are_printed_for_the_command_and_the_library_only_on_request() {
    let trace = "debug[minxla::executor::ptx]: loading ";
    let program =
        minxla::stablehlo::export(minxla::Array::exp, &minxla::Array::from(1f32)).unwrap();
    let machine = Machine::with_gpu().file("a.mlir", program);
    let run = machine.run(MINXLA, &["run", "a.mlir", "--verbose"]).ended(0, &[]);
    assert!(!run.stderr.contains("debug["), "{}", run.stderr);
    host(&machine, &["total=10"]).quietly();

    let machine = machine.set("MINXLA_LOG", "debug");
    machine.run(MINXLA, &["run", "a.mlir", "--verbose"]).ended(0, &[trace, "note[ptxas-missing]"]);
    host(&machine, &["total=10"]).ended(0, &[trace]);
}
