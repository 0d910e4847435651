//! Finding and starting the driver, including each way in which cudarc alone would go wrong.

use crate::{doctor, host, scale, with_job, wsl};
use minxla_tests::machine::{Machine, standin};
use minxla_tests::nvidia;
use std::ffi::OsString;
use std::path::Path;

fn gpu() -> Machine {
    with_job(Machine::with_gpu())
}

fn with_module(machine: Machine, release: &str) -> Machine {
    let text = format!(
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  {release}  Sat Aug 19 2023\nGCC version: 12.2.0\n"
    );
    machine.file("proc/driver/nvidia/version", text)
}

/// A loader's path that has `first` before the machine's own `lib`.
fn before_lib(machine: &Machine, first: &Path) -> OsString {
    std::env::join_paths([first, &machine.path("lib")]).unwrap()
}

#[test]
fn a_run_gives_back_everything_that_it_took() {
    let run = scale(&gpu(), "auto").ended(0, &[]);
    assert_eq!((run.logged("cuLaunchKernel").len(), run.stderr.as_str()), (1, ""));
    assert_eq!(
        run.logged("released:"),
        ["released: allocations=0 modules=0 streams=0 events=0 graphs=0"]
    );
}

#[test]
fn without_a_gpu_auto_says_why_and_cuda_fails() {
    let machine = gpu().set("STANDIN_DEVICES", "0");
    let run = scale(&machine, "auto").ended(0, &[]);
    assert_eq!(run.stderr, "minxla: using the CPU: the driver finds no GPU [no-device]\n");
    scale(&machine, "cuda").ended(1, &["error[no-device]", "cuInit gave 100"]);
    scale(&gpu(), "cuda:1").ended(1, &["there is no cuda:1"]);
    scale(&gpu().set("STANDIN_DEVICES", "2"), "cuda:1").ended(0, &[]);
}

#[test]
fn old_drivers_and_old_gpus_are_named() {
    scale(&gpu().set("STANDIN_DRIVER_VERSION", "10020"), "cuda")
        .ended(1, &["error[driver-too-old]", "CUDA 10.2"]);
    scale(&gpu().set("STANDIN_SM", "52"), "cuda").ended(1, &["error[gpu-too-old]", "sm_52"]);
    scale(&gpu().set("STANDIN_DRIVER_VERSION", "11000").set("STANDIN_SM", "60"), "cuda")
        .ended(0, &[]);
}

#[test]
fn a_setting_that_points_at_nothing_is_an_error_even_for_auto() {
    for setting in ["MINXLA_DRIVER", "MINXLA_PTXAS", "MINXLA_CUDNN", "MINXLA_CUDA_ROOT"] {
        scale(&gpu().set("STANDIN_DEVICES", "0").set(setting, "/no/such/place"), "auto")
            .ended(1, &["error[setting-invalid]", setting]);
    }
    scale(&gpu().set("MINXLA_DRIVER", "job/kernel.ptx"), "auto")
        .ended(1, &["error[setting-invalid]", "is not an ELF file"]);
    for (setting, value) in [
        ("MINXLA_CUDA_ROOT", "job"),
        ("MINXLA_PTXAS", "job"),
        ("MINXLA_CACHE_SIZE", "big"),
        ("MINXLA_TIMEOUT", "0"),
        ("MINXLA_TIMEOUT", "1e99"),
        ("MINXLA_LOG", "loud"),
        ("MINXLA_SYSROOT", "job"),
    ] {
        scale(&gpu().set(setting, value), "auto")
            .ended(1, &[&format!("error[setting-invalid]: {setting} is {value}")]);
    }
}

/// cudarc would panic at the first call of the missing function.
#[test]
fn a_missing_symbol_is_a_diagnostic() {
    let mut library = std::fs::read(standin("cuda")).unwrap();
    let name = library.windows(15).position(|bytes| bytes == b"cuLaunchKernel\0").unwrap();
    library[name] = b'x';
    let machine = gpu().file("other/libcuda.so.1", library).set("MINXLA_DRIVER", "other");
    scale(&machine, "cuda").ended(
        1,
        &["error[driver-too-old]: the driver lacks cuLaunchKernel", "other/libcuda.so.1"],
    );
}

/// In cudarc these would be values outside an enum.
#[test]
fn a_result_code_newer_than_the_bindings_is_printed_as_its_number() {
    for call in ["cuInit", "cuMemAlloc_v2", "cuLaunchKernel", "cuStreamSynchronize"] {
        for code in [36, 915, 4_000_000_000u32] {
            let machine = gpu().set("STANDIN_FAIL", format!("{call}={code}"));
            scale(&machine, "cuda")
                .ended(1, &[&format!("error[driver-error]: {call} gave {code}")]);
        }
    }
}

/// cudarc would take `libcuda.so` from the first folder.
#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn the_real_stub_is_passed_over_or_named() {
    let machine = gpu();
    let both = before_lib(&machine, &nvidia::stubs());
    let machine = machine.set("LD_LIBRARY_PATH", both);
    let fix = format!("fix: take {} out of LD_LIBRARY_PATH", nvidia::stubs().display());
    scale(&machine, "cuda")
        .ended(0, &["warning[driver-stub]", "using @/lib/libcuda.so.1 instead", &fix]);

    let machine = machine
        .link("mine/libcuda.so.1", &nvidia::stubs().join("libcuda.so"))
        .set("MINXLA_DRIVER", "mine");
    scale(&machine, "auto")
        .ended(1, &["error[driver-stub]", "mine/libcuda.so.1 -> ", "stubs/libcuda.so"]);
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn the_real_driver_has_every_function_and_gets_as_far_as_starting() {
    // Where there is a GPU, that name hides it.
    let both = std::env::join_paths([nvidia::stubs(), nvidia::driver()]).unwrap();
    let machine = gpu().set("LD_LIBRARY_PATH", both).set("CUDA_VISIBLE_DEVICES", "GPU-00000000");
    let real = "cuInit gave 100: CUDA_ERROR_NO_DEVICE";
    scale(&machine, "cuda")
        .ended(1, &["error[no-device]", real, "libcuda.so.595.45.04", "[driver-stub]"]);
    let machine = with_module(machine, "535.104.05");
    scale(&machine, "cuda").ended(1, &[
        "error[driver-mismatch]: the driver library is 595.45.04, and the kernel module is 535.104.05",
        "fix: this is a `compat` library",
    ]);
    scale(&machine.set("CUDA_VISIBLE_DEVICES", ""), "cuda")
        .ended(1, &["error[devices-hidden]", real]);
}

#[test]
#[ignore = "needs NVIDIA's software: run scripts/test"]
fn a_real_driver_that_cannot_work_here_loses_wherever_it_stands() {
    let under_wsl =
        wsl().set("LD_LIBRARY_PATH", nvidia::driver()).set("CUDA_VISIBLE_DEVICES", "GPU-00000000");
    host(&under_wsl, &["dense"])
        .ended(1, &["error[no-device]", "a Linux driver", "fix: install NVIDIA's Windows driver"]);
    let in_docker = wsl().set("LD_LIBRARY_PATH", nvidia::driver()).driver_in("usr/lib64", "1.1");
    host(&in_docker, &["dense"]).quietly();
    let under_wsl = under_wsl.driver_in("usr/lib/wsl/lib", "1.1");
    let in_container =
        with_module(Machine::bare(), "535.104.05").driver_in("usr/lib64", "535.104.05");
    for (machine, reason) in [
        (under_wsl, "under WSL, only the Windows driver's library works"),
        (
            in_container.set("LD_LIBRARY_PATH", nvidia::driver()),
            "another matches the kernel module",
        ),
    ] {
        host(&machine, &["dense"]).quietly();
        doctor(&machine, &[])
            .quietly()
            .printed(&[&format!("libcuda.so.595.45.04 (from LD_LIBRARY_PATH): {reason}")]);
    }
}

#[test]
fn files_that_are_no_usable_driver_are_passed_over() {
    let (place, whole) = ("first/libcuda.so.1", std::fs::read(standin("cuda")).unwrap());
    let answering = |answer| {
        format!(
            "#include <unistd.h>\nint cuInit() {{ return getpid(); }} int cuDriverGetVersion(int *v) {{ {answer}; }}"
        )
    };
    let bare = Machine::bare;
    for (machine, code, why) in [
        (bare().file(place, ""), "driver-missing", "is empty"),
        (bare().file(place, &whole[..whole.len() / 8]), "driver-missing", "is cut short"),
        (bare().file(place, b"\x7fELF\x01\x01\x01"), "driver-missing", "is for a 32-bit processor"),
        (
            bare().link(place, Path::new("libcuda.so.470.1")),
            "driver-missing",
            "is a link to nothing",
        ),
        (bare().compile(place, &["-shared"], "int other;"), "driver-missing", "has no cuInit"),
        (
            bare().compile(place, &["-shared"], "extern int gone; int *cuInit = &gone;"),
            "driver-missing",
            "undefined symbol: gone",
        ),
        (
            bare().compile(place, &["-shared"], &answering("return -1")),
            "driver-stub",
            "link-time stub",
        ),
        (
            bare().compile(place, &["-shared"], &answering("*v = 10020; return 0")),
            "driver-too-old",
            "is for CUDA 10.2",
        ),
    ] {
        let machine = machine.set("LD_LIBRARY_PATH", "@/first");
        host(&machine, &["total=10"])
            .ended(1, &[&format!("error[{code}]"), "@/first/libcuda.so.1", why]);
        host(&machine.driver_in("usr/lib", "535.104.05"), &["total=10"]).ended(0, &[]);
    }
}

#[test]
fn the_driver_that_the_host_has_loaded_is_the_one_used() {
    let machine = gpu().driver_in("own", "535.104.05").set("STANDIN_DEVICES", "0");
    host(&machine, &["load=@/own/libcuda.so.1", "open"]).ended(
        1,
        &["@/own/libcuda.so.535.104.05 (from the libraries that this process has loaded)"],
    );
}

#[test]
fn each_kind_of_machine_gets_its_own_way_to_a_driver() {
    let (bare, docker) = (Machine::bare, || Machine::bare().file(".dockerenv", ""));
    let running = |id| bare().file("etc/os-release", format!("NAME=Linux\nID={id}\n"));
    let with_display = |machine: Machine, vendor| {
        machine
            .file("sys/bus/pci/devices/0/vendor", vendor)
            .file("sys/bus/pci/devices/0/class", "0x030000\n")
    };
    for (machine, fix) in [
        (docker(), "start the container with `docker run --gpus all`"),
        (
            docker().file("usr/lib64/libnvidia-ml.so.1", ""),
            "start it with `-e NVIDIA_DRIVER_CAPABILITIES=compute,utility`",
        ),
        (docker().set("KUBERNETES_SERVICE_HOST", "10.0.0.1"), "give the pod `resources"),
        (bare().file("run/.containerenv", ""), "start the container with `podman run --device"),
        (bare().file(".singularity.d/x", ""), "start the container with `apptainer exec --nv`"),
        (
            bare().file("proc/version", "4.4.0-19041-Microsoft").set("WSL_DISTRO_NAME", "Ubuntu"),
            "in Windows, run `wsl --set-version Ubuntu 2`",
        ),
        (
            with_module(running("ubuntu"), "550.54.14"),
            "`sudo apt install --reinstall libnvidia-compute-550`",
        ),
        (with_display(running("debian"), "0x10de\n"), "`sudo apt install nvidia-driver"),
        (with_display(running("debian"), "0x1002\n"), "use a machine that has one"),
        (running("\"nixos\""), "set `services.xserver.videoDrivers"),
        (running("ubuntu").file("etc/nv_tegra_release", ""), "`sudo apt install nvidia-l4t-cuda`"),
    ] {
        host(&machine, &["open"]).ended(1, &["error[driver-missing]", &format!("fix: {fix}")]);
    }
}

#[test]
fn a_library_and_a_kernel_module_that_differ_are_both_named() {
    for status in [803, 804, 100] {
        let machine = with_module(Machine::bare().driver_in("usr/lib", "550.54.14"), "535.104.05");
        host(&machine.set("STANDIN_FAIL", format!("cuInit={status}")), &["open"]).ended(1, &[
            "error[driver-mismatch]: the driver library is 550.54.14, and the kernel module is 535.104.05",
            "@/usr/lib/libcuda.so.1",
            "fix: `sudo reboot`",
        ]);
    }
}

#[test]
fn the_causes_of_error_100_are_told_apart() {
    let none = || Machine::with_gpu().set("STANDIN_DEVICES", "0").unprivileged();
    let one =
        || with_module(none(), "535.104.05").file("dev/nvidia0", "").file("dev/nvidiactl", "");
    let visible = |machine: Machine, value| machine.set("CUDA_VISIBLE_DEVICES", value);
    let in_video = one().mode("dev/nvidia0", 0o060);
    let group =
        std::os::unix::fs::MetadataExt::gid(&in_video.path("dev/nvidia0").metadata().unwrap());
    let held_by = |driver: &str| {
        let card = "sys/bus/pci/devices/0000:3b:00.0";
        let machine = none()
            .file(&format!("{card}/vendor"), "0x10de")
            .file(&format!("{card}/class"), "0x030000");
        std::os::unix::fs::symlink(
            format!("../../drivers/{driver}"),
            machine.path(format!("{card}/driver")),
        )
        .unwrap();
        machine
    };
    let with_modules = |list| {
        none()
            .file("proc/sys/kernel/osrelease", "6.8.0-52\n")
            .file("lib/modules/6.8.0-52/modules.dep", list)
    };
    for (machine, code, text) in [
        (none(), "no-device", "fix: `sudo modprobe nvidia`"),
        (held_by("nouveau"), "no-device", "`blacklist nouveau`"),
        (held_by("vfio-pci"), "no-device", "driverctl unset-override 0000:3b:00.0"),
        (
            with_modules("kernel/typec_nvidia.ko:\nkernel/nvidiafb.ko:\n"),
            "no-device",
            "running kernel, 6.8.0-52",
        ),
        (with_modules("updates/dkms/nvidia.ko.zst:\n"), "no-device", "modprobe"),
        (none().file(".dockerenv", "").file("dev/nvidiactl", ""), "no-device", "--gpus all"),
        (visible(none(), "3"), "no-device", "modprobe"),
        (visible(one(), "0,7"), "no-device", "nvidia-smi -L"),
        (visible(one(), ""), "devices-hidden", "CUDA_VISIBLE_DEVICES='' hides"),
        (visible(none(), "-1"), "devices-hidden", "fix: `unset CUDA_VISIBLE_DEVICES`"),
        (visible(one(), "\"0\""), "devices-hidden", "='\"0\"' hides"),
        (visible(one(), "1"), "devices-hidden", "=1 hides"),
        (visible(one(), "GPU-8932f937"), "devices-hidden", "=GPU-8932f937 hides"),
        (visible(one(), "0,0").set("STANDIN_FAIL", "cuInit=101"), "devices-hidden", "=0,0 hides"),
        (one().mode("dev/nvidiactl", 0), "device-permission", "@/dev/nvidiactl has mode 000"),
        (
            in_video.file("etc/group", format!("video:x:{group}:\n")),
            "device-permission",
            "`sudo usermod -aG video $USER`",
        ),
        (
            visible(one().file("dev/nvidia-fs0", "").mode("dev/nvidia0", 0), "GPU-89"),
            "device-permission",
            "@/dev/nvidia0",
        ),
        (one().file("dev/nvidia1", "").mode("dev/nvidia1", 0), "no-device", "nvidia-smi -L"),
    ] {
        host(&machine, &["open"])
            .ended(1, &[&format!("error[{code}]"), text, "@/lib/libcuda.so.1"]);
    }
    for name in ["GPU-8932f937-d72c", "MIG-GPU-8932f937/1/0"] {
        host(&visible(Machine::with_gpu(), name), &["total=10"]).quietly();
    }
}

#[test]
fn a_service_that_is_down_or_a_gpu_that_is_busy_has_its_own_code() {
    for (failure, code, fix) in [
        ("cuInit=802", "fabric-manager-missing", "systemctl enable --now nvidia-fabricmanager"),
        ("cuInit=805", "mps-failed", "nvidia-cuda-mps-control"),
        ("cuDevicePrimaryCtxRetain=808", "mps-failed", "stop some of MPS's clients"),
        ("cuInit=2", "out-of-memory", "ulimit -v"),
        ("cuInit=999", "uvm-broken", "sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm"),
        ("cuDevicePrimaryCtxRetain=46", "device-busy", "--compute-mode=DEFAULT"),
    ] {
        let machine = gpu().set("STANDIN_FAIL", failure).set("STANDIN_DEVICES", "2");
        scale(&machine, "cuda").ended(1, &[&format!("error[{code}]"), fix]);
        scale(&machine, "auto").ended(0, &["using the CPU", code]);
    }
    let machine =
        gpu().set("STANDIN_FAIL", "cuDevicePrimaryCtxRetain=46@1").set("STANDIN_DEVICES", "2");
    let run = scale(&machine, "auto")
        .ended(0, &["warning[device-busy]", "cuda:0 (", "using cuda:1 instead"]);
    assert_eq!(run.logged("cuLaunchKernel").len(), 1);
    scale(&machine, "cuda:0").ended(1, &["error[device-busy]"]);
}

/// The stand-in logs any call from a child as a violation.
#[test]
fn a_child_of_fork_is_refused_the_gpu_and_a_thread_is_not() {
    let run = host(&gpu(), &["total=10", "fork=total=10", "thread=dense", "total=10"])
        .ended(0, &["fix: start the child"]);
    assert_eq!(run.stderr.matches("child: error[forked-process]").count(), 2);
    host(&gpu().set("MINXLA_DEVICE", "sim"), &["dense", "fork=dense"]).quietly();
}

#[test]
fn a_fault_is_repeated_with_the_latest_kernels() {
    let run = host(
        &gpu().set("STANDIN_FAIL", "cuLaunchKernel=700@2").set("MINXLA_TUNE", "off"),
        &["total=10", "try=convolve", "dense"],
    )
    .ended(
        1,
        &[
            "error[device-poisoned]",
            "cuLaunchKernel gave 700",
            "newest first: conv",
            ", reduce",
            "`sim`",
        ],
    );
    let (first, second) = run.stderr.split_at(run.stderr.len() / 2);
    assert_eq!(first, second);
}

#[test]
fn a_fix_for_the_driver_fits_the_machine() {
    let with = |machine: Machine, release, module| {
        with_module(machine.driver_in("usr/lib", release), module)
    };
    let upgraded = || with(Machine::bare(), "550.54.14", "535.104.05");
    let under_wsl = || wsl().driver_in("usr/lib/wsl/lib", "1.1");
    for (machine, status, fix) in [
        (
            with(Machine::bare(), "535.104.05", "560.35.03"),
            803,
            "install the libraries of NVIDIA's driver 560.35.03",
        ),
        (upgraded().set("MINXLA_DRIVER", "usr/lib"), 803, "`unset MINXLA_DRIVER`"),
        (upgraded().file(".dockerenv", ""), 999, "on the container's host, `sudo rmmod"),
        (
            upgraded().driver_in("opt/cuda/lib", "545.1"),
            34,
            "try `export MINXLA_DRIVER=@/opt/cuda/lib/libcuda.so.1`",
        ),
        (under_wsl(), 999, "install NVIDIA's Windows driver"),
        (
            under_wsl().set("STANDIN_DRIVER_VERSION", "10020"),
            803,
            "install NVIDIA's Windows driver",
        ),
    ] {
        host(&machine.set("STANDIN_FAIL", format!("cuInit={status}")), &["open"])
            .ended(1, &["error[", &format!("fix: {fix}")]);
    }
}

#[test]
fn a_driver_that_hangs_as_it_starts_is_left_behind() {
    let machine = gpu().set("STANDIN_FAIL", "cuInit=hang").set("MINXLA_TIMEOUT", "1");
    scale(&machine, "cuda").ended(1, &["error[library-hung]: the driver did not start in 3s"]);
    scale(&machine, "auto").ended(0, &["using the CPU", "[library-hung]"]);
}
