"""A FastAPI service labels a histogram with each request's path, which holds an id."""
import asyncio

import httpx
from fastapi import FastAPI, Request
from job import FIXED, steps
from prometheus_client import Histogram

app = FastAPI()
LATENCY = Histogram("latency_seconds", "Time taken by a request.", ["path"])  # holder


@app.middleware("http")
async def measure(request: Request, call_next):
    with LATENCY.labels("/items/{id}" if FIXED else request.url.path).time():  # culprit
        return await call_next(request)


@app.get("/items/{id}")
async def item(id: int):
    return {"id": id, "tags": [f"tag {n}" for n in range(100)]}


async def main():
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://service") as client:
        for n in steps(0.05):
            await client.get(f"/items/{n}")


asyncio.run(main())
