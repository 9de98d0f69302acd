import gc
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import islice
from pathlib import Path

import grainline
import numpy as np
import pytest
from conftest import DEADLINE
from grainline import Definition, errors

VIDEO = Definition.video(96, 4, 25, id=grainline.flow_id("video"))
AUDIO = Definition.audio(2, id=grainline.flow_id("audio"))


def picture(index):
    return np.random.default_rng(index).integers(0, 256, (4, 256), np.uint8)


def test_definitions_are_built_and_checked():
    field = Definition.video(1920, 1080, 29.97, interlace="interlaced_tff", label="Cam", group_hint="A:Video")
    assert (field.rate, field.lines, field.group_hints) == (Fraction(60000, 1001), 540, ("A:Video",))
    assert Definition.parse(field.json) == field
    for make, words in [
        (lambda: Definition.video(1, 4, 25), "frame_width"),
        (lambda: Definition.video(-1, 4, 25), "-1"),
        (lambda: Definition.audio(2, 0), "rate"),
        (lambda: Definition.video(96, 4, 25, pixel_format="yuv"), "v210a"),
        (lambda: Definition.ancillary(25, id="x"), "32 hex"),
        (lambda: Definition.parse("{"), "JSON"),
    ]:
        with pytest.raises(ValueError, match=words):
            make()
    with pytest.raises(TypeError, match="lable"):
        Definition.audio(2, lable="x")


def test_a_domain_lists_describes_and_collects(domain, monkeypatch):
    with domain.grain_writer(VIDEO, keep_on_release=True, history=0.4) as writer:
        writer.write(7, picture(7))
        assert (list(domain), domain.definition(VIDEO.id), writer.info.slots) == ([VIDEO.id], VIDEO, 10)
        with pytest.raises(errors.Conflict, match="96x4"):
            domain.grain_writer(Definition.video(48, 4, 25, id=VIDEO.id))
    status = domain.status(VIDEO.id)
    assert (status.state, status.head, status.info.grain_size) == ("writerless", 7, 1024)
    assert domain.collect_garbage() == [VIDEO.id]
    with pytest.raises(errors.NotFound):
        domain.grain_reader(VIDEO.id)
    monkeypatch.delenv("MXL_DOMAIN", raising=False)
    with pytest.raises(errors.InvalidInput, match="MXL_DOMAIN"):
        grainline.Domain()


def test_a_grain_is_a_read_only_view_of_the_ring(domain):
    with domain.grain_writer(VIDEO) as writer, domain.grain_reader(VIDEO.id) as reader:
        writer.write(10, picture(10))
        grain = reader.get(10)
        assert np.array_equal(grain.array, picture(10)) and np.array_equal(grain.copy(), picture(10))
        with pytest.raises(ValueError):
            grain.array.flags.writeable = True
        grain.verify()
        writer.write(15, picture(15))
        assert np.array_equal(grain.array, picture(15)), "it was no copy"
        for use in (grain.verify, grain.copy):
            with pytest.raises(errors.Overwritten):
                use()
        assert reader.get(14).invalid
        with pytest.raises(errors.InvalidGrain):
            _ = reader.get(14).array
        with pytest.raises(errors.TooLate):
            reader.get(10)
        with pytest.raises(TimeoutError):
            reader.get(16, 0.06)


@pytest.mark.parametrize(
    ("pixel_format", "shape", "dtype"),
    [("rgba", (4, 6, 4), "u1"), ("nv12", (6, 6), "u1"), ("p010", (6, 6), "u2"), ("v210a", (544,), "u1")],
)
def test_arrays_have_the_pictures_shape(domain, pixel_format, shape, dtype):
    definition = Definition.video(6, 4, 25, pixel_format=pixel_format)
    with domain.grain_writer(definition) as writer:
        with writer.open(1) as loan:
            loan.array[...] = 200
        assert not loan.array.flags.writeable
        array = domain.grain_reader(definition.id).get(1).array
        assert (array.shape, array.dtype) == (shape, dtype) and (array == 200).all()


def test_a_loan_commits_in_slices_and_cancels_on_an_exception(domain):
    with domain.grain_writer(VIDEO) as writer, domain.grain_reader(VIDEO.id) as reader:
        with pytest.raises(KeyError), writer.open(1) as loan:
            loan.array[:2] = 9
            loan.commit_slices(2)
            raise KeyError
        assert reader.get(1, slices=1).copy()[:, 0].tolist() == [9, 9, 0, 0]
        with pytest.raises(errors.TooEarly):
            reader.get(1, 0)
        with pytest.raises(errors.InvalidInput, match="cancelled"):
            loan.commit()
        for bad, words in [(b"short", "5 bytes"), (picture(1)[:, ::-1], "contiguous")]:
            with pytest.raises(errors.InvalidInput, match=words):
                writer.write(2, bad)


def test_opaque_grains_take_bytes_of_any_length(domain):
    definition = Definition.opaque(100, 25)
    with domain.grain_writer(definition) as writer, domain.grain_reader(definition.id) as reader:
        for index, data in enumerate([b"coded", b"", bytearray(100)]):
            writer.write(index, data)
            assert reader.get(index).array.tobytes() == data == reader.get(index).copy().tobytes()


def test_arrays_keep_their_mappings_but_not_the_flow(domain):
    def mappings():
        return Path("/proc/self/maps").read_text().count(str(domain.path))

    with domain.grain_writer(VIDEO) as writer, domain.grain_reader(VIDEO.id) as reader:
        writer.write(1, picture(1))
        read, lent = reader.get(1).array[1:], writer.open(2).array[1:]
    gc.collect()
    assert list(domain) == [] and mappings() > 0
    lent[...] = 1
    assert np.array_equal(read, picture(1)[1:])
    del read, lent
    assert mappings() == 0
    with pytest.raises(errors.Closed):
        reader.get(1)


def test_audio_crosses_as_rows_of_channels(domain):
    samples = np.random.default_rng(1).standard_normal((960, 2), np.float32)
    with domain.sample_writer(AUDIO) as writer, domain.sample_reader(AUDIO.id) as reader:
        writer.write(19_900, samples)
        window = reader.get(19_900, 960)
        assert (window.start, len(window)) == (18_940, 960) and np.array_equal(window.copy(), samples)
        with pytest.raises(errors.InvalidInput, match="shape"):
            writer.write(20_000, samples.T)
        with pytest.raises(errors.InvalidInput, match="sample_reader"):
            domain.grain_reader(AUDIO.id)
        windows = iter(reader)
        assert np.array_equal(next(windows).copy(), samples[480:])
        writer.close()
        assert list(windows) == []


def test_lost_audio_is_counted_by_every_kind_of_reader(domain, caplog):
    with domain.sample_writer(AUDIO) as writer, domain.follow(AUDIO.id, start="oldest", timeout=DEADLINE) as follower:
        for end in (20_000, 20_580):
            writer.write(end, np.full((480, 2), 0.5))
        reader = domain.sample_reader(AUDIO.id)
        assert [reader.get(end, 100).lost for end in (20_000, 20_030, 20_100, 20_160, 20_200)] == [0, 30, 100, 40, 0]
        assert [(window.start, window.lost) for window in islice(follower, 2)] == [(19_520, 0), (20_100, 0)]
        assert follower.skipped == 100 and "lost 100 at index 20000 (outage)" in caplog.text


def test_integer_samples_never_go_out_as_floats(domain):
    with domain.sample_writer(AUDIO) as writer:
        with pytest.raises(errors.InvalidInput, match="not int16"):
            writer.write(480, np.full((480, 2), -8000, np.int16))
        assert writer.head is None
        writer.write(480, [[0, 0]] * 480)


def test_a_second_writer_is_refused_unless_it_shares_or_stands_by(domain):
    with ThreadPoolExecutor() as pool, domain.grain_writer(VIDEO) as first:
        with pytest.raises(errors.Conflict, match="already has a writer"):
            domain.grain_writer(VIDEO)
        with domain.grain_writer(VIDEO, share=True) as second, first.open(1):
            with pytest.raises(errors.Conflict):
                second.write(1, picture(1))
            second.write(2, picture(2))
        standby = pool.submit(domain.grain_writer, VIDEO, standby=True)
        time.sleep(0.1)
        assert not standby.done()
        first.close()
        with standby.result(DEADLINE) as successor:
            successor.write(3, picture(3))


def test_a_writer_whose_flow_was_removed_says_so(domain):
    with domain.grain_writer(VIDEO) as writer, pytest.raises(errors.Gone):
        shutil.rmtree(domain.path / f"{VIDEO.id}.mxl-flow")
        for index in islice(writer, 25 * DEADLINE):
            writer.write(index, picture(index))


def test_a_misspelt_option_is_named(domain, capfd):
    (domain.path / "options.json").write_text('{"history": 5}')
    with grainline.Domain(domain.path) as again, again.grain_writer(VIDEO):
        assert "history" in capfd.readouterr().err


def test_a_writer_iterates_at_the_flows_pace_and_a_reader_until_it_ends(domain):
    with domain.grain_writer(VIDEO, slots=1000) as writer, domain.grain_reader(VIDEO.id) as reader:
        grains, written = iter(reader), []
        for index in islice(writer, 4):
            assert grainline.time.now() >= grainline.time.time_of(25, index)
            writer.write(index, picture(index))
            if written:
                written.append(index)
            else:
                written.append(next(grains).index)
        writer.close()
        assert [grain.index for grain in grains if not grain.invalid] == written[1:]


def test_a_follower_outlasts_its_writer_and_reports_losses(domain):
    with domain.follow(VIDEO.id, timeout=0) as follower:
        with pytest.raises(errors.TimedOut):
            next(iter(follower))
        seen, events = [], follower.events()
        for indices, count in [((10, 12), 4), ((20,), 4)]:
            with domain.grain_writer(VIDEO) as writer:
                for index in indices:
                    writer.write(index, picture(index))
                seen += islice(events, count)
        kinds = [type(event).__name__ for event in seen]
        assert kinds == ["Attached", "Grain", "Skipped", "Grain", "Detached", "Attached", "Skipped", "Grain"]
        assert (seen[2], seen[6]) == (grainline.Skipped(11, 1, "invalid"), grainline.Skipped(13, 7, "restart"))
        assert follower.skipped == 8 and np.array_equal(seen[7].array, picture(20))


def test_a_wait_lets_other_threads_run_and_ends_on_close(domain):
    with domain.grain_writer(VIDEO) as writer, domain.grain_reader(VIDEO.id) as reader, ThreadPoolExecutor() as pool:
        first, never = pool.submit(reader.get, 1), pool.submit(reader.get, 3)
        # With the GIL held for each 50 ms slice of those waits, this would take over a minute and a half.
        began = time.monotonic()
        for _ in range(2000):
            threading.Event().wait(0.0001)
        assert time.monotonic() - began < DEADLINE
        writer.write(1, picture(1))
        assert first.result(DEADLINE).index == 1
        reader.close()
        assert isinstance(never.exception(DEADLINE), errors.Closed)


@pytest.mark.parametrize(
    "wait",
    [
        "domain.grain_reader(writer.info.id).get(1)",
        "domain.grain_reader(writer.info.id, wait='poll').get(1)",
        "domain.grain_writer(writer.definition, standby=True)",
        "list(domain.follow(grainline.flow_id('absent')))",
        "grainline.Group('alone', rank=0, size=2, timeout=600)",
    ],
)
def test_ctrl_c_ends_a_wait(spawn, wait):
    process = spawn(f"""
        import signal, grainline
        signal.signal(signal.SIGINT, signal.default_int_handler)
        domain = grainline.Domain()
        writer = domain.grain_writer(grainline.Definition.ancillary(25))
        try:
            print("waiting")
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert process.stdout.readline() == "waiting\n"
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=DEADLINE)[0] == "interrupted\n"


def test_the_manuals_examples_run(spawn):
    page = (Path(__file__).parents[3] / "docs" / "python.md").read_text()
    programs = [block.split("```")[0] for block in page.split("```python\n")[1:]]
    assert [spawn(program).wait(DEADLINE) for program in programs] == [0, 0]
