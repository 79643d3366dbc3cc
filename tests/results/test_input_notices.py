"""A job in a new directory is warned of the files that it will not find there."""


def test_a_command_that_will_miss_a_file_gets_one_notice(daemon, here):
    (here / "data").mkdir()
    for name in ("fit", "data/a.txt", "data/b.txt"):
        (here / name).touch(0o755)
    (here / "list").write_text("data/a.txt\ndata/b.txt\n")
    (here / "others").write_text("1/2.5\nA/G\nhttps://example.org/a.txt\n/data/a.txt\n")
    unsent = "will not have ./fit; send it along with --input fit"
    renamed = "the input data/a.txt will be just a.txt in the job's directory"
    cases = {
        "--scratch ./fit": unsent,
        "--scratch --each list --input {line} ./fit {line.name}": unsent,
        "--scratch --each list --input fit --input {line} ./fit {line}": renamed,
        "--scratch --each list --input fit ./fit {line}": "add --input {line}, and call it {line.",
        "--scratch --each list --input fit --creates {line} ./fit {line}": None,
        "--scratch --each others --input fit ./fit {line}": None,
        "--scratch --input data/a.txt data/a.txt": renamed,
        "--scratch --each list --input fit --input {line} ./fit {line.name} out/x": None,
        "--scratch --input fit --input data ./fit data/a.txt": None,
        "--scratch --array 1-2 --input fit{index} ./fit1": None,
        "--scratch --shell $1 ./made-later": None,
        "--scratch /bin/true": None,
        "--input data/a.txt ./fit data/a.txt": None,
    }
    for words, notice in cases.items():
        *said, _ = daemon.jobd("submit", "--dry-run", *words.split(), cwd=here).stderr.splitlines()

        assert len(said) == bool(notice), (words, said)
        assert all(notice in line for line in said), (words, said)
