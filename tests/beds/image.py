#!/usr/bin/env python3
"""The Dockerfile builds with buildah, and the image is small and serves /metrics.

By default the image takes the binary in CORESCOPE_STATIC. `--full` compiles in the container instead, with this
machine's toolchain standing in for the Rust image, and leaves the binary at target/beds/corescope-static.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import bed

LIMIT = 15_000_000


class Builder:
    def __init__(self, folder):
        bed.need("buildah")
        bed.need_root()
        os.environ["BUILDAH_ISOLATION"] = "chroot"
        self.folder = folder
        self.program = ["buildah", f"--root={folder}/store", f"--runroot={folder}/run", "--storage-driver=vfs"]

    def __call__(self, *args):
        return bed.run(*self.program, *args).strip()

    def prebuilt(self):
        (self.folder / "binary").mkdir()
        shutil.copy(bed.binary("CORESCOPE_STATIC"), self.folder / "binary/corescope")
        return self.build(f"--build-context=binary={self.folder}/binary")

    def compiled(self):
        base = self("from", "scratch")
        root = Path(self("mount", base))
        (root / "tmp").mkdir()
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        self("config", "--env=PATH=/rust/bin:/usr/bin", "--env=CARGO_HOME=/cargo", "--env=CARGO_NET_OFFLINE=true", base)
        self("commit", "-q", "--rm", base, "localhost/builder")
        cargo = self.folder / "cargo"
        bed.run("cargo", "vendor", "-q", "--locked", cargo / "vendor", cwd=bed.ROOT)
        (cargo / "config.toml").write_text(
            'source.crates-io.replace-with = "v"\nsource.v.directory = "/cargo/vendor"\n'
        )
        toolchain = bed.run("rustc", "--print", "sysroot").strip()
        volumes = ["/usr:/usr:ro", "/etc/alternatives:/etc/alternatives:ro", f"{toolchain}:/rust:ro", f"{cargo}:/cargo"]
        return self.build("--build-arg=BUILDER=localhost/builder", *(f"--volume={volume}" for volume in volumes))

    def build(self, *flags):
        """A container of the new image, and its file system."""
        self("build", "--pull-never", "--network=host", "-t", "corescope", *flags, bed.ROOT)
        container = self("from", "--pull-never", "localhost/corescope")
        return container, Path(self("mount", container))


def main():
    full = sys.argv[1:] == ["--full"]
    with tempfile.TemporaryDirectory() as folder:
        buildah = Builder(Path(folder))
        container, root = buildah.compiled() if full else buildah.prebuilt()
        if full:
            bed.CACHE.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / "usr/bin/corescope", bed.CACHE / "corescope-static")
        size = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
        assert size < LIMIT, f"the image holds {size} bytes"

        settings = json.loads(buildah("inspect", "--type=image", "corescope"))["OCIv1"]["config"]
        assert settings["User"] == "65534:65534"
        server = bed.Server()
        server.ready_path = "/readyz"
        server.command = [*buildah.program, "run", f"--env=CORESCOPE_LISTEN={server.address}", container, "--"]
        server.command += [*settings["Entrypoint"], "--demo"]
        with server:
            scrape = bed.wait_until("energy", lambda: served_energy(server))
            assert scrape.series("machine_info", simulated="true")
            server.stop()
        bed.wait_until("the container to end", lambda: not server.is_ready())
        print(f"the image holds {size / 1e6:.1f} MB and serves {sum(map(len, scrape.families.values()))} series")


def served_energy(server):
    scrape = bed.Scrape(bed.fetch(f"{server.url}/metrics")[1])
    return any(series.value > 0 for series in scrape.series("socket_energy_joules_total")) and scrape


if __name__ == "__main__":
    main()
