%% The measures of actors.py, for a gen_server.
-module(counter).
-behaviour(gen_server).
-export([main/1, init/1, handle_call/3, handle_cast/2]).

init([]) -> {ok, 0}.
handle_call(N, _From, Total) -> {reply, Total + N, Total + N}.
handle_cast(N, Total) -> {noreply, Total + N}.

main([Measure | Sizes]) ->
    io:format("~f~n", [measure(Measure, [list_to_integer(Size) || Size <- Sizes], start())]),
    halt().

measure("ask", [Asks | _], Counter) ->
    per_second(Asks, fun() ->
        repeat(Asks, fun() -> gen_server:call(Counter, 1) end),
        Asks = gen_server:call(Counter, 0)
    end);
measure("tell", [_, Tells, Batch | _], Counter) ->
    per_second(Tells, fun() ->
        repeat(Tells div Batch, fun() ->
            repeat(Batch, fun() -> gen_server:cast(Counter, 1) end),
            gen_server:call(Counter, 0)
        end),
        Tells = gen_server:call(Counter, 0)
    end);
measure("start", [_, _, _, Starts, _], _) ->
    per_second(Starts, fun() -> repeat(Starts, fun() -> ok = gen_server:stop(start()) end) end);
measure("start together", [_, _, _, Starts, Group], _) ->
    per_second(Starts, fun() ->
        repeat(Starts div Group, fun() ->
            [ok = gen_server:stop(Pid) || Pid <- [start() || _ <- lists:seq(1, Group)]]
        end)
    end);
measure("memory", _, _) ->
    Before = erlang:memory(total),
    Pids = [start() || _ <- lists:seq(1, 100000)],
    [1 = gen_server:call(Pid, 1) || Pid <- Pids],
    garbage_collect(),
    (erlang:memory(total) - Before) / 1024 / length(Pids).

start() ->
    {ok, Pid} = gen_server:start_link(?MODULE, [], []),
    Pid.

repeat(0, _) -> ok;
repeat(N, Work) -> Work(), repeat(N - 1, Work).

per_second(Count, Work) ->
    {Microseconds, _} = timer:tc(Work),
    Count * 1.0e6 / Microseconds.
