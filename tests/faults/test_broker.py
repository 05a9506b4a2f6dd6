import signal
import ssl
from contextlib import closing, suppress

import pytest
from celery import Celery
from kombu.common import ignore_errors
from kombu.exceptions import OperationalError

from app.platform.broker import CELERY_SETTINGS
from app.platform.settings import Settings
from tests.support.servers import Redis


@pytest.mark.long
def test_a_worker_with_a_message_in_hand_outlives_redis():
    """Under load, a kill lands in this window only now and then."""
    with closing(Redis()) as redis, Celery(broker=redis.url, set_as_current=False) as app:
        app.conf.update(CELERY_SETTINGS)
        app.send_task("any")
        connection, in_hand = app.connection_for_read(), []
        channels = {"io": connection.default_channel, "bulk": connection.channel()}
        for queue, channel in channels.items():
            channel.basic_consume(queue, False, in_hand.append, queue)
        connection.drain_events(timeout=60)
        assert in_hand
        for channel in channels.values():
            if not channel._in_poll:
                channel._brpop_start(timeout=60)  # so that each is waiting for its next message
        redis.kill()
        # What Celery's consumer does before it connects again.
        with suppress(Exception):
            connection.collect()
        ignore_errors(connection, connection.close)


@pytest.mark.long
def test_a_wake_up_to_a_redis_that_has_fallen_silent_fails_and_does_not_hang():
    with closing(Redis()) as redis, Celery(broker=redis.url, set_as_current=False) as app:
        app.conf.update(CELERY_SETTINGS)
        app.send_task("any")
        redis.process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(OperationalError, match="Timeout"):
                app.send_task("any")
        finally:
            redis.process.send_signal(signal.SIGCONT)


def test_celery_verifies_the_certificate_of_redis(tmp_path):
    url = Settings(data_dir=tmp_path, broker_url="rediss://127.0.0.1:6379/0").broker_url
    with Celery(broker=url, set_as_current=False) as app:  # it connects only when used
        assert app.connection_for_write().ssl == {"ssl_cert_reqs": ssl.CERT_REQUIRED}
