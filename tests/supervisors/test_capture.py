import os

from heeler.supervisors.processes.capture import Capture


async def test_output_that_the_loop_has_not_yet_noticed_is_taken_with_its_own_call():
    reading, writing = os.pipe()
    capture = Capture(reading, keep=100)
    try:
        os.write(writing, b"first\n")
        first = capture.take()
        os.write(writing, b"second\n")
        assert (first, capture.take(), capture.take()) == ("first\n", "second\n", "")
    finally:
        capture.close()
        os.close(writing)
