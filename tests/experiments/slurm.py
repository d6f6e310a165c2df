"""Debian's Slurm with one node, in a network namespace that has only the loopback address."""

import contextlib
import os
import shutil
import subprocess
import time

import psutil

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "unshare", "nsenter", "ip")

CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=usual Nodes=localhost Default=YES PriorityTier=1
PartitionName=gentle Nodes=localhost PriorityTier=1 GraceTime=15
PartitionName=urgent Nodes=localhost PriorityTier=2
"""
GPUS = "Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n"
START = """\
set -e
hostname localhost
ip link set lo up
ip address add 127.0.0.2 dev lo  # With only 127.0.0.1, glibc resolves no name for Slurm.
slurmd -D -N localhost &
exec slurmctld -D
"""


def can_run():
    return all(map(shutil.which, PROGRAMS)) and os.geteuid() == 0


class Slurm:
    """`enter` is the start of a command that runs on the login node."""

    def __init__(self, pid, config):
        inside = shutil.which("nsenter"), f"--target={pid}", "--net", "--uts"
        self.enter = [*inside, shutil.which("env"), f"SLURM_CONF={config}"]

    def __call__(self, *command):
        done = subprocess.run([*self.enter, *command], capture_output=True, encoding="utf-8")
        return done.stdout.strip()

    def field(self, job, name):
        return self("squeue", "--noheader", "--states=all", f"--job={job}", f"--Format={name}")

    def outcome(self, job, seconds=120):
        """Waits for a job's end, and returns its state, its exit status and its restarts."""
        until(lambda: self.field(job, "State") in ("COMPLETED", "FAILED", "CANCELLED"), seconds)
        state, status, restarts = self.field(job, "State,exit_code,RestartCnt").split()
        return state, int(status) >> 8, int(restarts)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@contextlib.contextmanager
def running(folder):
    for name in ("state", "spool"):
        (folder / name).mkdir()
    (config := folder / "slurm.conf").write_text(CONFIG.format(folder=folder), "utf-8")
    (folder / "gres.conf").write_text(GPUS, "utf-8")
    command, environment = ["unshare", "--net", "--uts", "sh", "-c", START], {"SLURM_CONF": config}
    daemon = psutil.Popen(command, env=os.environ | environment, stderr=subprocess.DEVNULL)
    try:
        slurm = Slurm(daemon.pid, config)
        until(lambda: (folder / "slurmd.log").exists() and "idle" in slurm("sinfo", "--format=%t"))
        yield slurm
        slurm("scancel", "--user=root")
        until(lambda: not slurm("squeue", "--noheader"))
    finally:
        for process in [*daemon.children(recursive=True), daemon]:
            process.kill()
        daemon.wait()
