"""Does to its folder what training scripts do, and prints what it then sees. It imports no torch."""

import gzip
import logging
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path


def append_in_child():
    with Path("log.txt").open("a") as file:
        file.write("child\n")


def refusal(action, *args):
    try:
        action(*args)
    except OSError as error:
        return type(error).__name__
    return "no error"


def main():
    Path("best.pt").write_text("new weights")
    logging.basicConfig(filename="log.txt")
    logging.error("a line")
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=append_in_child)
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "open('log.txt', 'a').write('another python\\n')"], check=True)

    shutil.rmtree("runs/old")
    Path("runs/old").mkdir()
    Path("runs/new/deep").mkdir(parents=True)
    with tempfile.NamedTemporaryFile("w", dir="runs", delete=False) as draft:
        draft.write("atomic")
    Path(draft.name).replace("runs/last.pt")
    Path("data").rename("moved")
    shutil.copytree("moved", "runs/new/copy")
    shutil.move(Path(tempfile.mkdtemp()), "runs/from_tmp")
    Path("obsolete.txt").unlink()
    os.truncate("notes.txt", 2)
    Path("notes.txt").chmod(0o400)
    with Path("config.txt").open("r+") as file:
        file.write("X")

    Path("link_to_precious").write_text("through the user's link")
    Path("latest").symlink_to(Path("kept").absolute())
    Path("latest/a.txt").write_text("through a link of its own")
    Path("latest/b.txt").unlink()
    print(Path("kept/d.txt").read_text(), Path("runs/../archive/e.txt").read_text())
    Path("archive/e.txt").write_text("changed after it was read")
    print(Path("runs/../archive/e.txt").read_text())
    Path("current").unlink()
    Path("current").symlink_to("runs/new")
    Path("current/f.txt").write_text("through a link that was moved")
    print(Path("current").readlink(), subprocess.run(["true"], cwd="runs/new").returncode)
    os.link("kept/c.txt", "hard")
    Path("hard").write_text("through a hard link")
    folder = os.open("kept", os.O_RDONLY)
    os.unlink("d.txt", dir_fd=folder)

    with gzip.open("runs/z.gz", "wt") as packed, tarfile.open("old.tar", "w"), zipfile.ZipFile("old.zip", "w"):
        packed.write("z")
    with sqlite3.connect("study.db") as database:
        database.execute("insert into trials values (2)")
        print(database.execute("select * from trials").fetchall())

    top = Path.cwd()
    os.chdir("runs/new/deep")  # as Hydra does
    print(Path.cwd().relative_to(top))
    Path("here.txt").write_text(Path("../../../config.txt").read_text())
    os.chdir("../../..")
    print(refusal(os.mkdir, "kept"), refusal(os.rmdir, "kept"), refusal(open, "obsolete.txt"))
    print(refusal(os.unlink, "obsolete.txt"), refusal(os.listdir, "data"), refusal(open, "best.pt", "x"))
    for root, folders, files in os.walk("."):
        folders.sort()
        for path in (Path(root, name) for name in sorted(files)):
            print(path, path.read_text().split() if path.suffix in (".txt", ".pt") else "")
        print(root, folders)


if __name__ == "__main__":
    main()
