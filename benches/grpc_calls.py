"""Times one gRPC call for `rig.grpc_seconds`, in an environment that has grpcio."""

import asyncio
import json
import sys
import time
from pathlib import Path

from google.protobuf import json_format, message_factory

import grpc

JOB = json.loads(sys.argv[1])
sys.path.append(str(Path(__file__).resolve().parents[1] / "openapi"))
PROTOS, SERVICES = grpc.protos_and_services("dagwind.proto")
METHOD = PROTOS.DESCRIPTOR.services_by_name["Dagwind"].methods_by_name[JOB["method"]]
MESSAGE = json_format.ParseDict(JOB["message"], message_factory.GetMessageClass(METHOD.input_type)())


async def main() -> list[float]:
    async def once() -> float:
        began, call = time.perf_counter(), method(MESSAGE, metadata=[("authorization", JOB["authorization"])])
        if METHOD.server_streaming:
            async for _ in call:
                pass
        else:
            await call
        return time.perf_counter() - began

    async with grpc.aio.insecure_channel(JOB["address"]) as channel:
        await channel.channel_ready()
        method = getattr(SERVICES.DagwindStub(channel), METHOD.name)
        calls = [once() for _ in range(JOB["times"])]
        return await asyncio.gather(*calls) if JOB["at_once"] else [await call for call in calls]


print(json.dumps(asyncio.run(main())))
