//! Chooses an NCCL, and names its failures.

use crate::elf::Binary;
use crate::search::Search;
use crate::survey::{self, Survey};
use crate::{Candidate, Choice, Code, Diagnostic, Platform, Result, Settings, Severity, Version};
use std::time::Duration;

/// The first with communicators that never block, without which a lost rank is a hang.
const OLDEST: Version = Version(2, 14, 0);

/// One copy of NCCL.
#[derive(Clone, Debug)]
pub struct Installation {
    /// Its one file.
    pub location: Candidate,
    /// The version that the file names, if it names one.
    version: Option<Version>,
    platform: Platform,
}

impl Installation {
    /// Checks the `version` that the loaded library reports.
    pub fn confirm(&self, version: Version) -> Result<()> {
        if version < OLDEST {
            let message = format!("NCCL {version:#} is too old: minxla needs {OLDEST}");
            return Err(self.error(Code::NcclMismatch, message));
        }
        Ok(())
    }

    /// An error that another copy would mend.
    pub fn error(&self, code: Code, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(code, message)
            .with_evidence(&self.location)
            .with_fix(self.platform.install_nccl())
    }
}

/// Every NCCL, or `None` if it is turned off. The best is the newest that suits.
pub fn survey(settings: &Settings, platform: Platform) -> Result<Option<Survey<Installation>>> {
    let candidates = match &settings.nccl {
        Choice::Off => return Ok(None),
        Choice::Path(path) => {
            vec![Candidate::named_by("MINXLA_NCCL", path, "libnccl.so", Candidate::libraries)?]
        }
        Choice::Search => Search::new(settings)?.libraries("libnccl.so", &[]),
    };
    let vetted = candidates.into_iter().map(|location| (location.clone(), vet(location, platform)));
    let merits = |Installation { location, version, .. }: &Installation| {
        let version = version.map_or(0, Version::score);
        vec![survey::loaded(location), survey::preferred(location), (version, "another is newer")]
    };
    let missing = Diagnostic::new(Code::NcclMissing, "no NCCL was found")
        .with_fix(platform.install_nccl())
        .with_severity(Severity::Warning);
    Ok(Some(Survey::new("MINXLA_NCCL", vetted, merits, missing)))
}

fn vet(location: Candidate, platform: Platform) -> Result<Installation> {
    let mut copy = Installation { location, version: None, platform };
    let binary = Binary::open(&copy.location.path);
    let binary =
        binary.map_err(|why| copy.error(Code::LibraryBroken, format!("this NCCL {why}")))?;
    if !binary.exports().contains(&&b"ncclGetVersion"[..]) {
        return Err(copy
            .error(Code::LibraryBroken, "this is no NCCL")
            .with_severity(Severity::Note));
    }
    // Its banner is such as `NCCL version 2.21.5+cuda12.4`.
    let banner = binary.parse_after("NCCL version ", |text| {
        let (own, cuda) = text.split_once("+cuda")?;
        Some((Version::parse(own)?, Version::parse(cuda)?))
    });
    let Some((version, cuda)) = banner else { return Ok(copy) };
    copy.version = Some(version);
    copy.confirm(version)?;
    let why = match platform.driver_before(cuda.0) {
        Some(driver) => format!("and the driver is for CUDA {driver}"),
        None if !platform.is_served_by(cuda.0) => "which has no code for this GPU".into(),
        None => return Ok(copy),
    };
    Err(copy.error(Code::NcclMismatch, format!("NCCL {version:#} is for CUDA {cuda}, {why}")))
}

/// A failure that people report, by the words of NCCL's own account of it.
struct Known {
    words: &'static [&'static str],
    code: Code,
    message: &'static str,
    fix: &'static str,
}

const NAME_THE_INTERFACE: &str =
    "set NCCL_SOCKET_IFNAME to an interface of `ip -brief address` that all the machines can reach";

const KNOWN: &[Known] = &[
    // NVIDIA/nccl#342
    Known {
        words: &["shared memory segment", "/dev/shm"],
        code: Code::NcclSharedMemory,
        message: "NCCL has no room in /dev/shm",
        fix: "start the container with `--shm-size=1g`, or `export NCCL_SHM_DISABLE=1`",
    },
    Known {
        words: &["Duplicate GPU", "using the same GPU"],
        code: Code::NcclSharedGpu,
        message: "two ranks are on one card",
        fix: "give each process its own, by `local_device_ids` in `jax.distributed.initialize` or by CUDA_VISIBLE_DEVICES",
    },
    Known {
        words: &["Mismatched NCCL", "NCCL version mismatch"],
        code: Code::NcclMismatch,
        message: "the processes have different versions of NCCL",
        fix: "install one version on every machine; `minxla doctor` shows which each has",
    },
    Known {
        words: &["no socket interface", "No usable listening interface"],
        code: Code::NcclNetwork,
        message: "NCCL finds no network interface",
        fix: NAME_THE_INTERFACE,
    },
    Known {
        words: &["Connect to", "connect to", "socketStartConnect", "socketPollConnect"],
        code: Code::NcclNetwork,
        message: "NCCL cannot reach another rank at the address that it gave",
        fix: NAME_THE_INTERFACE,
    },
    Known {
        words: &["driver version is insufficient", "no kernel image"],
        code: Code::NcclMismatch,
        message: "this NCCL does not suit the driver or the GPU",
        fix: "install the one that `minxla doctor` names, or set MINXLA_NCCL to another copy",
    },
];

/// The error for a `failure` in words, of which NCCL has given this `account`.
pub fn diagnose(failure: &str, account: &str) -> Diagnostic {
    let known = KNOWN.iter().find(|it| it.words.iter().any(|words| account.contains(words)));
    let error = match known {
        Some(it) => Diagnostic::new(it.code, it.message).with_evidence(failure).with_fix(it.fix),
        None => Diagnostic::new(Code::NcclFailed, failure)
            .with_fix("run again with NCCL_DEBUG=INFO, which has NCCL say what it tried"),
    };
    error.with_evidence(account)
}

/// The error for a collective that every rank has started, and that has this `symptom`.
/// See NVIDIA/nccl#257 and #667.
pub fn broken_peer_access(symptom: &str) -> Diagnostic {
    Diagnostic::new(Code::NcclPeerAccess, format!("every rank has started a collective, and it {symptom}"))
        .with_evidence("PCI Access Control Services or an IOMMU can break direct access between cards")
        .with_fix("`export NCCL_P2P_DISABLE=1`, and between machines NCCL_IB_DISABLE=1; for full speed, turn ACS and the IOMMU off")
}

/// The error for a `group` whose members have all been told of each other, and have not met.
pub fn unreachable_ranks(group: &[usize], waited: Duration) -> Diagnostic {
    let message = format!("the ranks {group:?} have not found each other in {waited:.0?}");
    Diagnostic::new(Code::NcclNetwork, message)
        .with_evidence(
            "NCCL may have chosen an interface such as docker0, or a firewall may be in the way",
        )
        .with_fix(NAME_THE_INTERFACE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_accounts_of_old_and_new_releases_are_known() {
        for (account, code) in [
            (
                "Error while creating shared memory segment nccl-shm-recv-1 (size 9637888)",
                Code::NcclSharedMemory,
            ),
            (
                "Error: failed to extend /dev/shm/nccl-AbC123 to 9637892 bytes",
                Code::NcclSharedMemory,
            ),
            (
                "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000",
                Code::NcclSharedGpu,
            ),
            ("Multiple Ranks are using the same GPU/Partition.", Code::NcclSharedGpu),
            ("socketStartConnect: Connect to 172.17.0.1<40000> failed", Code::NcclNetwork),
            (
                "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'",
                Code::NcclMismatch,
            ),
            ("", Code::NcclFailed),
        ] {
            assert_eq!(diagnose("it failed", account).code(), code, "{account}");
        }
    }
}
