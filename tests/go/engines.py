"""A GTP engine that always passes, unless its argument names a fault."""

import subprocess
import sys
import time
from pathlib import Path

fault, moves = sys.argv[1], []
if len(sys.argv) > 2:  # a child, as a wrapper script would have
    child = subprocess.Popen(["sleep", "60"], stdout=subprocess.DEVNULL)
    Path(sys.argv[2]).write_text(str(child.pid))
for line in sys.stdin:
    name, *arguments = line.split()
    answer = {"name": "= Mock]", "genmove": "= PASS", "final_status_list": "? no"}.get(name, "=")
    if name == "clear_board":
        moves.clear()
    elif name == "play" and arguments[1] != "pass":
        moves.append(arguments[1])
    elif name == "final_status_list" and fault == "claims":
        answer = "= " + "\n".join(moves)
    elif name == "final_score" and fault == "claims":
        answer = "= B+1"
    elif name == "genmove":
        if fault == "dies":
            sys.exit("out of memory")
        time.sleep(60 * (fault == "stalls"))
        answers = {"resigns": "= resign", "strays": "= Z9", "babbles": "hello", "refuses": "? no"}
        answers |= {"floods": "= " + "x" * 2**17, "repeats": f"= {moves and moves[0]}"}
        answer = answers.get(fault, answer)
    print(answer, end="\r\n\r\n", flush=True)
    if name == "quit":
        break
