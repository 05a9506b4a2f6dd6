"""What goes wrong. To add a fault, write a function of the world and list it in `FAULTS`.

A fault schedules its own end, so the world heals once no new ones come.
"""

LONGEST_S = 300
_LENGTHS_S = (1, 10, 50, 100, 140, 170, LONGEST_S)  # around the silence and grace periods
_JUMPS_S = (2, 14, 100, 3600, 86_400)


def restart_agent(world):
    machine = _some_machine(world)
    world.kill_agent(machine)
    _later(world, f"the agent of {machine.name} is killed", world.start_agent, machine)


def kill_agents_as_they_start_scripts(world):
    """The worst moment, which chance alone hardly ever finds: the server has not heard yet."""

    def kill(machine):
        world.kill_agent(machine)
        world.timeline.after(world.timeline.random.choice((2, 15)), world.start_agent, machine)

    world.after_each_start.append(kill)
    _later(world, "agents die as they start scripts", world.after_each_start.remove, kill)


def crash_machine(world):
    machine = _some_machine(world)
    if machine.powered:
        world.kill_agent(machine)
        machine.lose_power()
        _later(world, f"{machine.name} loses power", _boot, world, machine)


def destroy_machine(world):
    """At most one, which never comes back."""
    machine = _some_machine(world)
    if machine.powered and world.destroyed is None:
        world.timeline.note(f"{machine.name} is destroyed")
        world.destroyed = machine
        world.kill_agent(machine)
        machine.lose_power()


def cut_network(world):
    name = _some_machine(world).name
    up, down = (name, "server"), ("server", name)
    ways = world.timeline.random.choice(([up], [down], [up, down], [up, down]))
    world.network.cuts.update(ways)
    _later(world, f"{ways} is cut", world.network.cuts.subtract, ways)


def strand_a_long_job(world):
    """Cuts its machine off until just after it is given up, so that it is still running then."""
    back_in_s = world.server.settings.node_grace_s + 15
    for machine in world.machines:
        if any(each.due_at > world.timeline.now + back_in_s + 60 for each in machine.running()):
            ways = [(machine.name, "server")]
            world.timeline.note(f"{machine.name} is stranded for {back_in_s} s")
            world.network.cuts.update(ways)
            world.timeline.after(back_in_s, world.network.cuts.subtract, ways)
            return


def stop_server(world):
    def restart():
        world.server.outages -= 1
        restart_schedulers(world)

    world.server.outages += 1
    length_s = _later(world, "the server stops", restart)
    world.disturbances.append((world.timeline.now, world.timeline.now + length_s))


def restart_schedulers(world):
    count = world.timeline.random.choice((1, 2))
    world.timeline.note(f"{count} new scheduler(s)")
    kept = world.server.schedulers[: world.timeline.random.randrange(count)]
    world.server.schedulers = kept + [
        world.server.new_scheduler() for _ in range(count - len(kept))
    ]


def jump_server_clock(world):
    def jump(by_s):
        world.timeline.note(f"the server's clock jumps {by_s:+} s")
        world.server.clock_error_s += by_s
        world.disturbances.append((world.timeline.now, world.timeline.now))
        world.clock_jumps.append(world.timeline.now)

    by_s = _some_jump_s(world)
    jump(by_s)
    if world.timeline.chance(0.3):  # put right, perhaps before a pulse has seen it
        world.timeline.after(world.timeline.random.choice((2, 30)), jump, -by_s)


def jump_machine_clock(world):
    """The wall clock goes either way. The monotonic one only leaps, as when a VM is resumed."""
    machine, by_s = _some_machine(world), _some_jump_s(world)
    world.timeline.note(f"the clocks of {machine.name} jump {by_s:+} s")
    machine.wall_error_s += by_s
    machine.clock_offset_s += max(by_s, 0)
    world.clock_jumps.append(world.timeline.now)


FAULTS = {
    restart_agent: 3,
    kill_agents_as_they_start_scripts: 2,
    crash_machine: 2,
    destroy_machine: 0.5,
    cut_network: 3,
    strand_a_long_job: 3,
    stop_server: 1,
    restart_schedulers: 2,
    jump_server_clock: 1.5,
    jump_machine_clock: 1,
}


def _boot(world, machine):
    machine.boot()
    world.start_agent(machine)


def _some_machine(world):
    return world.timeline.random.choice(world.machines)


def _some_jump_s(world):
    return world.timeline.random.choice(_JUMPS_S) * world.timeline.random.choice((-1, 1))


def _later(world, what, undo, *arguments):
    length_s = world.timeline.random.choice(_LENGTHS_S)
    world.timeline.note(f"{what} for {length_s} s")
    world.timeline.after(length_s, undo, *arguments)
    return length_s
