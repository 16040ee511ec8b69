import json

import imageio_ffmpeg
import numpy as np
import pytest

from relay_env import InputError
from relay_runs.files import replacing
from relay_runs.folder import Run, open_run
from relay_runs.page import save_report
from relay_runs.report import Report, Table
from relay_runs.video import write_video


def opened(path, command="rollout", **options):
    return open_run(path, command, {"seed": 0, "alpha": (1, 2), **options}, {})


def test_the_same_options_resume_and_others_are_refused(tmp_path):
    with opened(tmp_path) as run:
        run.append([{"n": 1}])
    with opened(tmp_path) as run:
        run.append([{"n": 2}])
    with pytest.raises(InputError, match="seed was 0 and is now 1"), opened(tmp_path, seed=1):
        pass
    with pytest.raises(InputError, match="relay rollout"), opened(tmp_path, "probe"):
        pass
    assert list(Run.read(tmp_path).rows()) == [{"n": 1}, {"n": 2}]


def test_a_kill_at_any_byte_loses_only_the_row_being_written(tmp_path):
    rows = [{"n": n, "reply": "é\n"} for n in range(3)]
    with opened(tmp_path) as run:
        run.append(rows)
    whole = (tmp_path / "rows.jsonl").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "rows.jsonl").write_bytes(whole[:length])
        with opened(tmp_path) as run:
            kept = len(list(run.rows()))
            assert kept == whole[:length].count(b"}")
            run.append(rows[kept:])
        assert (tmp_path / "rows.jsonl").read_bytes() == whole


def test_rows_saved_again_by_an_editor_still_read(tmp_path):
    with opened(tmp_path) as run:
        (tmp_path / "rows.jsonl").write_bytes(b'\xef\xbb\xbf{"n": 1}\r\n\r\n{"n": 2}')
        assert list(run.rows()) == [{"n": 1}, {"n": 2}]
        (tmp_path / "rows.jsonl").write_bytes(b'{"n": 1}\noops\n{"n": 2}\n')
        with pytest.raises(InputError, match="line 2"):
            list(run.rows())


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="other files"), opened(tmp_path):
        pass
    assert [one.name for one in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_second_writer_is_refused(tmp_path):
    with opened(tmp_path), pytest.raises(InputError, match="another process"), opened(tmp_path):
        pass


def test_a_run_refused_before_any_work_does_not_block_the_corrected_one(tmp_path):
    with pytest.raises(InputError, match="typo"), opened(tmp_path):
        raise InputError("typo")
    with opened(tmp_path, seed=1) as run:
        assert run.options["seed"] == 1


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="upgrade"):
        Run.read(tmp_path)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    file = tmp_path / "file"
    file.write_text("old")
    with pytest.raises(OSError, match="full"), replacing(file) as scratch:
        scratch.write_text("ne")
        raise OSError("full")
    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]


def test_text_stays_text_in_the_page(tmp_path):
    markup = "<script>alert(1)</script>"
    with opened(tmp_path, agent=markup) as run:
        save_report(run, Report(markup, [markup], [Table(markup, [markup], [[markup]], markup)]))
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 9


def test_a_clip_decodes_to_its_size_colours_and_length(tmp_path):
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    write_video(tmp_path / "clip.mp4", [np.full((33, 70, 3), one, np.uint8) for one in colours])
    about, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "clip.mp4"))
    assert about["size"] == (70, 34)
    means = [np.frombuffer(one, np.uint8).reshape(-1, 3).mean(axis=0) for one in frames]
    np.testing.assert_allclose(means, colours, atol=6)
