//! Takes rights from the current thread for good, and so from every process that it starts.

use agentbus::BoxError;

use super::sandbox::Permissions;

#[cfg(not(target_os = "linux"))]
pub(super) fn this_thread(_: &Permissions, _: u32) -> Result<(), BoxError> {
    Err("only Linux has Landlock".into())
}

#[cfg(target_os = "linux")]
pub(super) fn this_thread(permissions: &Permissions, group: u32) -> Result<(), BoxError> {
    restrict_files(permissions)?;
    restrict_calls(permissions)?;
    keep_in_group(group)
}

/// A process outside the group would outlast its script, and could write the workspace unguarded.
/// Leaving seems to succeed, as programs give up if it fails. One that then signals the group that
/// it takes for its own, as `timeout` does, must not end the script.
#[cfg(target_os = "linux")]
fn keep_in_group(group: u32) -> Result<(), BoxError> {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    let rule = |argument, is, value| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, is, value)?])
    };
    let mut ignored = vec![
        (libc::SYS_setsid, vec![]),
        (libc::SYS_setpgid, vec![rule(1, SeccompCmpOp::Ne, group.into())?]),
        (libc::SYS_kill, vec![rule(0, SeccompCmpOp::Eq, 0)?]),
    ];
    if cfg!(target_arch = "x86_64") {
        ignored.extend([libc::SYS_setsid, libc::SYS_setpgid].map(|it| (it | 0x4000_0000, vec![])));
    }
    let (rules, arch) = (ignored.into_iter().collect(), std::env::consts::ARCH.try_into()?);
    let filter: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(0), arch)?
            .try_into()?;
    Ok(seccompiler::apply_filter(&filter)?)
}

#[cfg(target_os = "linux")]
fn restrict_files(Permissions { read, write, network }: &Permissions) -> Result<(), BoxError> {
    use landlock::{
        ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
        Scope, make_bitflags, path_beneath_rules,
    };

    // This process reads the workspace with all of its rights, so it must find no link there that
    // leads out, and no pipe that would block it.
    let changing = make_bitflags!(AccessFs::{
        WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer
    });
    let (reading, mut handled) = (AccessFs::from_read(ABI::V3), AccessFs::from_all(ABI::V9));
    let mut scopes = Scope::from_all(ABI::V9);
    if *network {
        handled.remove(AccessFs::ResolveUnix);
        scopes.remove(Scope::AbstractUnixSocket);
    }
    Ruleset::default()
        // Before its third version, Landlock lets any file be truncated.
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3))
        .map_err(|_| "Landlock is turned off, or older than that of Linux 6.2")?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(handled)?
        .scope(scopes)?
        .create()?
        .add_rules(path_beneath_rules(read, reading))?
        .add_rules(path_beneath_rules(write, reading | changing))?
        .restrict_self()?;
    Ok(())
}

/// Landlock has rules for only some kinds of socket, and for UDP only on the latest kernels.
#[cfg(target_os = "linux")]
fn restrict_calls(permissions: &Permissions) -> Result<(), BoxError> {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    // The thread that starts the script has the same Landlock rules, and this process's memory.
    let tracing = [libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];
    let others = [libc::SYS_pidfd_getfd, libc::SYS_io_uring_setup, libc::SYS_keyctl];
    let mut denied: Vec<_> = tracing.into_iter().chain(others).map(|call| (call, vec![])).collect();
    if !permissions.network {
        // A pair of streams stays between its two ends, but a datagram can be sent anywhere.
        let of_type = |kind: i32| {
            let is = SeccompCmpOp::MaskedEq(0xf);
            SeccompRule::new(vec![SeccompCondition::new(
                1,
                SeccompCmpArgLen::Dword,
                is,
                kind as u64,
            )?])
        };
        let datagrams = vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?];
        denied.extend([(libc::SYS_socket, vec![]), (libc::SYS_socketpair, datagrams)]);
    }
    if cfg!(target_arch = "x86_64") {
        // The x32 ABI has the same calls under other numbers, and the three for tracing under these.
        let numbers = denied.iter().map(|(call, _)| *call).chain([521, 539, 540]);
        denied.extend(Vec::from_iter(numbers.map(|call| (call | 0x4000_0000, vec![]))));
    }
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    let (rules, arch) = (denied.into_iter().collect(), std::env::consts::ARCH.try_into()?);
    let filter: BpfProgram =
        SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch)?.try_into()?;
    Ok(seccompiler::apply_filter(&filter)?)
}
