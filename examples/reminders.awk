# Prints chats for docs/fine-tuning/tutorial.md, in which a request for a reminder is answered with JSON.
#
#   awk -v count=400 -f examples/reminders.awk > train.jsonl
#   awk -v count=40 -v held_out=1 -f examples/reminders.awk > eval.jsonl
#
# Held-out chats have other tasks and other names.

# Not rand(), which differs from one awk to the next.
function draw(limit) {
  state = state * 16807 % 2147483647
  return state % limit
}

function pick(list,    words, size) {
  size = split(list, words, ",")
  return words[1 + draw(size)]
}

BEGIN {
  state = held_out ? 2 : 1
  tasks = held_out ? "warn,invite,interview,pick up" : "call,email,meet,pay,visit,thank,text,drive home"
  names = held_out ? "Yusuf,Greta,the dentist,my aunt" \
                   : "Ana,Ben,Chen,Dara,Emil,Farah,Ivan,Joy,the plumber,the coach,my sister,my boss"
  for (i = 0; i < count; i++) {
    task = pick(tasks) " " pick(names)
    day = pick("Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday")
    hour = 1 + draw(11)
    time = hour pick("am,pm")
    form = draw(3)
    if (form == 0) request = "Remind me to " task " on " day " at " time "."
    if (form == 1) request = "On " day " at " time " I have to " task "."
    if (form == 2) request = "Don't let me forget to " task ", " time " " day "."
    reply = sprintf("{\\\"task\\\": \\\"%s\\\", \\\"day\\\": \\\"%s\\\", \\\"time\\\": \\\"%s\\\"}", \
                    task, tolower(substr(day, 1, 3)), time)
    printf "{\"messages\": [{\"role\": \"user\", \"content\": \"%s\"}, ", request
    printf "{\"role\": \"assistant\", \"content\": \"%s\"}]}\n", reply
  }
}
