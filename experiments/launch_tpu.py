"""Runs a `detect` command or an experiment script on a TPU pod, and again after preemption."""

import argparse
import itertools
import logging
import re
import secrets
import shlex
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import launching
import tpu_bundle
from launching import FAILED, INTERRUPTED, RESTARTABLE, STOPPED, USER_ERROR
from tpu_bundle import AGENT, PINS, ROOT
from tpu_pod import AUTOCHECKPOINT, RUNTIMES, GcloudError, Pod

SSH_FAILED = 255
MAX_FAILED_POLLS = 3  # After so many in a row, a TPU that claims to be ready counts as lost.
MAX_PAUSE = 3600
PASSING_STATES = ("REPAIRING", "RESTARTING", "STARTING", "CREATING")
STEP = re.compile(r"step \d+ of \d+: loss [^\s,]+")

log = logging.getLogger(__name__)


class PodLostError(Exception):
    """The TPU is preempted, unreachable or unavailable. A new one may work."""


class Launch:
    """One command, run to its end on as many TPUs as that takes."""

    def __init__(self, pod: Pod, bundle: Path, args: argparse.Namespace) -> None:
        self.pod, self.bundle, self.args = pod, bundle, args
        self.pinned = self.installed = False
        self.running: int | None = None  # The attempt that the workers may be running.
        self.restarts = 0  # Since the last progress.
        self.steps_seen: set[str] = set()  # A crash at the same place each time adds none.

    def run(self) -> int:
        """Makes attempts until one is final, and returns its status."""
        for attempt in itertools.count():
            known = len(self.steps_seen)
            try:
                status = self.attempt(attempt)
                log.info("The command ended with status %d.", status)
                if status not in RESTARTABLE:
                    return status
            except PodLostError as error:
                log.warning("%s", error)
                self.installed, self.running = False, None
            self.restarts = 1 if len(self.steps_seen) > known else self.restarts + 1
            if self.restarts > self.args.retries:
                break
            # A TPU that is up is billed, so only the wait for a new one grows.
            factor = 1 if self.installed else 2 ** (self.restarts - 1)
            pause = min(factor * self.args.poll, MAX_PAUSE)
            log.info("Restart %d of %d, in %g s.", self.restarts, self.args.retries, pause)
            time.sleep(pause)
        log.error("Giving up after %d restarts. The same command resumes.", self.args.retries)
        return STOPPED

    def attempt(self, attempt: int) -> int:
        """Runs the command once, on a new TPU if the last one is gone."""
        fresh = not (self.installed and self.pod.is_ready())
        if fresh and not self.provision():
            return USER_ERROR
        try:
            if fresh:
                self.install()
            self.running = attempt
            self.agent("start", attempt)
        except GcloudError as error:
            if error.status == SSH_FAILED or not self.pod.is_ready():
                raise PodLostError(error) from error
            raise
        status = self.watch(attempt)
        self.running = None
        if status not in (0, USER_ERROR) and not self.pod.is_ready():
            raise PodLostError(f"The command ended with status {status} as the TPU went down.")
        return status

    def provision(self) -> bool:
        """Uses the TPU that the user created, or creates one. Returns False if neither works."""
        pod, node = self.pod, self.pod.find()
        if node and not node.ours:
            log.info("This launch did not create %s, and will not delete it.", pod.name)
            if node.state in PASSING_STATES:
                raise PodLostError(f"{pod.name} is {node.state}.")
            if node.state != "READY":
                log.error("It is %s, not READY. Delete it, or give another --name.", node.state)
            return node.state == "READY"
        if not self.args.type:
            log.error("There is no TPU %s in %s. Give --type to create it.", pod.name, pod.zone)
            return False
        if node:
            pod.delete()
        log.info("Creating %s. If this program is killed, run: %s", pod.name, pod.how_to_delete())
        try:
            pod.create(create_flags(self.args))
        except GcloudError as error:
            # gcloud could not parse a flag, or install its alpha component.
            if error.status == USER_ERROR or "component" in str(error):
                raise
            raise PodLostError(error) from error
        return True

    def install(self) -> None:
        """Ships and installs the tree. The first worker of the first TPU chooses the versions."""
        log.info("Installing the working tree.")
        self.pod.upload(str(self.bundle))
        if not self.pinned:
            self.agent("pin", worker="0")
            self.pod.download(f"{self.bundle.name}/{PINS}", str(self.bundle / PINS))
            self.pod.upload(str(self.bundle / PINS), self.bundle.name)
            if not self.args.dry_run:
                self.args.pins.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.bundle / PINS, self.args.pins)
            self.pinned = True
        self.agent("install")
        self.installed = True

    def watch(self, attempt: int) -> int:
        """Relays the workers' output until all have ended. When one fails, it stops the rest."""
        failed_polls = 0
        while True:
            try:
                states = self.poll(attempt)
                if states and "running" not in states:
                    return launching.combined_status([int(state) for state in states])
                if states - {"running", "0"}:
                    self.agent("stop", attempt)
                failed_polls = 0
            except GcloudError as error:
                log.warning("%s", error)
                try:
                    ready = self.pod.is_ready()
                except GcloudError:  # Our own connection has failed, and the job keeps running.
                    log.warning("The cloud does not answer. %s is still billed.", self.pod.name)
                else:
                    failed_polls += 1
                    if not ready or failed_polls == MAX_FAILED_POLLS:
                        raise PodLostError(f"{self.pod.name} is lost.") from error
            time.sleep(self.args.poll)

    def poll(self, attempt: int) -> set[str]:
        """Shows new output, and returns the workers' states: "running" or an exit status."""
        states = re.findall(r"status=(running|\d+)", self.agent("status", attempt))
        for line in self.agent("log", attempt).splitlines():
            log.info("%s", line)
            self.steps_seen.update(STEP.findall(line))
        return set(states)

    def interrupt(self) -> None:
        """Lets a running command save and end."""
        if self.running is not None:
            log.info("Stopping the command, which saves first. Ctrl-C again skips the wait.")
            self.agent("stop", self.running)
            self.watch(self.running)

    def release(self) -> bool:
        """Deletes a TPU that this launch created, and reports one that stays. False if unsure."""
        pod = self.pod
        try:
            if not self.args.keep:
                pod.delete()
            if pod.find():
                log.warning("%s stays, and is billed until: %s", pod.name, pod.how_to_delete())
        except (GcloudError, KeyboardInterrupt) as error:
            log.error("%s\n%s MAY STILL BE BILLED. Run: %s", error, pod.name, pod.how_to_delete())
            return False
        return True

    def dry_run(self) -> None:
        """Prints the commands of a launch that creates its TPU and needs no restart."""
        log.info("Each worker runs: %s", shlex.join(["python", *self.args.command]))
        self.pod.find()
        if self.args.type:
            self.pod.create(create_flags(self.args))
        self.install()
        self.agent("start", 0)
        self.poll(0)
        if self.args.type and not self.args.keep:
            self.pod.delete()

    def agent(self, *words: str | int, worker: str = "all") -> str:
        script = f"{self.bundle.name}/{AGENT}"
        return self.pod.ssh("python3", script, *map(str, words), worker=worker)


def create_flags(args: argparse.Namespace) -> list[str]:
    spot = ["--spot"] if args.spot else []
    return [
        f"--accelerator-type={args.type}",
        f"--version={args.runtime}",
        *spot,
        *([AUTOCHECKPOINT] if args.autocheckpoint else []),
        *args.create_flag,
    ]


def parse(argv: Sequence[str], files: Sequence[Path]) -> argparse.Namespace:
    """Parses the arguments, and refuses mistakes that would otherwise show on a paid machine."""
    parser = launching.common_parser(__doc__)
    add = parser.add_argument
    add("--name", required=True, help="the TPU to create, or an existing one to use")
    add("--zone", required=True)
    add("--project", help="the Google Cloud project (gcloud's default)")
    add("--type", help="the accelerator to create, such as v6e-16")
    add("--runtime", help="the TPU software version (the usual one for --type)")
    add("--spot", action="store_true", help="create a Spot TPU")
    text = "do not ask for SIGTERM before maintenance, which takes gcloud's alpha commands"
    add("--no-autocheckpoint", dest="autocheckpoint", action="store_false", help=text)
    add("--create-flag", action="append", default=[], help="as in --create-flag=--network=lab")
    add("--keep", action="store_true", help="do not delete the TPU at the end")
    add("--pins", type=Path, default=ROOT / "runs" / "tpu-requirements.txt", help="(%(default)s)")
    add("--poll", type=float, default=30.0, help="seconds between status checks (%(default)s)")
    args = launching.parse(parser, argv)

    if args.type and not args.runtime:
        args.runtime = RUNTIMES.get(args.type.partition("-")[0])
        if not args.runtime:
            parser.error(f"--type={args.type} is none of {', '.join(RUNTIMES)}; give --runtime")
    if not args.poll >= 0:
        parser.error(f"--poll={args.poll} is not a number of seconds")
    if args.command[0] != "-m":
        script = Path(args.command[0]).resolve()
        if not script.is_relative_to(ROOT) or script.relative_to(ROOT) not in files:
            parser.error(f"{script} is not shipped: it is missing, ignored or outside {ROOT}")
        args.command[0] = script.relative_to(ROOT).as_posix()
    for word, following in itertools.pairwise([*args.command, ""]):
        flag, equals, value = word.partition("=")
        if flag == "--workdir" and not (value if equals else following).startswith("gs://"):
            parser.error("--workdir must be a gs:// path: a pod's disks are not shared, or kept")
    if not args.dry_run and not shutil.which("gcloud"):
        parser.error("gcloud is not on the PATH; install the Google Cloud CLI")
    return args


def main(argv: Sequence[str]) -> int:
    # Unlike print, logging survives a closed terminal, which must not prevent the deletion.
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)

    files = tpu_bundle.working_tree()
    args = parse(argv, files)
    pod = Pod(args.name, args.zone, args.project, secrets.token_hex(6), args.dry_run)
    with tempfile.TemporaryDirectory() as folder:
        bundle = Path(folder, f"detect-{pod.token}")
        tpu_bundle.pack(bundle, files, args.command, grace=args.grace, pins=args.pins)
        launch = Launch(pod, bundle, args)
        if args.dry_run:
            launch.dry_run()
            return 0
        try:
            status = launch.run()
        except GcloudError as error:
            log.error("%s", error)
            status = FAILED
        except KeyboardInterrupt:
            status = INTERRUPTED
            with suppress(GcloudError, PodLostError, KeyboardInterrupt):
                launch.interrupt()
        finally:
            released = launch.release()
    return status or (0 if released else FAILED)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
