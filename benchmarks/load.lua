-- wrk script: each request goes to one of the sessions at random. Arguments: method, sessions.
-- Or all requests post the same JSON. Arguments: BODY, path, body.
local requests = {}

function init(arguments)
  local headers = { ["Content-Type"] = "application/json", Host = wrk.headers.Host }
  if arguments[1] == "BODY" then
    requests = { wrk.format("POST", arguments[2], headers, arguments[3]) }
    return
  end
  for session = 0, tonumber(arguments[2]) - 1 do
    local path = "/v1/sessions/s" .. session
    if arguments[1] == "POST" then
      for _ = 1, 8 do
        local body = string.format('{"y":%.3f}', 20 + math.random())
        table.insert(requests, wrk.format("POST", path .. "/measurements", headers, body))
      end
    else
      table.insert(requests, wrk.format("GET", path .. "/state"))
    end
  end
end

function request()
  return requests[math.random(#requests)]
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  local rate = summary.requests / summary.duration * 1e6
  print(string.format("%f %f %d", rate, latency:percentile(99) / 1000, failed))
end
