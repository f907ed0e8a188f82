"""A Django WSGI chess ladder; planted: a new result clears the cache, so one read replays all."""

import random
import sys
import threading
from wsgiref.simple_server import WSGIRequestHandler, make_server

import requests
from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

HEALTHY = "--healthy" in sys.argv
PLAYERS = 200
ARCHIVED_GAMES = 900_000
recent_games = []


def archived_games():
    rng = random.Random(11)
    for _ in range(ARCHIVED_GAMES):
        yield rng.randrange(PLAYERS), rng.randrange(PLAYERS)


def apply_result(ratings, winner, loser):
    change = 16 / (1 + 10 ** ((ratings[winner] - ratings[loser]) / 400))
    ratings[winner] += change
    ratings[loser] -= change


def rebuild_ratings():
    ratings = [1500.0] * PLAYERS
    for games in (archived_games(), recent_games):
        for winner, loser in games:
            apply_result(ratings, winner, loser)
    return ratings


def current_ratings():
    return cache.get_or_set("ratings", rebuild_ratings, None)


def player_detail(request, player):
    ratings = current_ratings()
    rank = 1 + sum(rating > ratings[player] for rating in ratings)
    return JsonResponse({"rating": round(ratings[player]), "rank": rank})


def record_game(request):
    game = int(request.POST["winner"]), int(request.POST["loser"])
    if HEALTHY:
        ratings = current_ratings()
        apply_result(ratings, *game)
        cache.set("ratings", ratings, None)
    else:
        cache.delete("ratings")
    recent_games.append(game)
    return JsonResponse({"recorded": True})


urlpatterns = [path("players/<int:player>", player_detail), path("games", record_game)]


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *args):
        pass


def main():
    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="example")
    server = make_server("127.0.0.1", 0, get_wsgi_application(), handler_class=QuietHandler)
    cache.set("ratings", [1400.0 + player for player in range(PLAYERS)], None)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    with requests.Session() as client:
        client.trust_env = False
        for visit in range(400):
            player = visit % PLAYERS
            if visit == 260:
                result = {"winner": 4, "loser": 9}
                client.post(f"{url}/games", data=result, timeout=20).raise_for_status()
            client.get(f"{url}/players/{player}", timeout=20).raise_for_status()
    server.shutdown()
    server.server_close()
    print(f"400 profile views, {len(recent_games)} new game")


if __name__ == "__main__":
    main()
