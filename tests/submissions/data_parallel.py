"""Replicas with batches of their own."""

import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor, Shard
from torch.nn.parallel import DistributedDataParallel

from local_test.train_tp import shard_layers
from tests.submissions.loop import Loop


class Ddp(Loop):
    """Reports the loss over all replicas."""

    def prepare(self):
        self.model = DistributedDataParallel(self.model)

    def finish(self, result):
        dist.all_reduce(self.loss)
        result.final_loss = self.loss / dist.get_world_size()


class NoAllReduce(Ddp):
    def accumulate(self, batch):
        with self.model.no_sync():
            super().accumulate(batch)


class Fsdp1(Loop):
    def prepare(self):
        policy = ModuleWrapPolicy({type(self.model.model.layers[0])})
        self.model = FullyShardedDataParallel(
            self.model, auto_wrap_policy=policy, device_id=self.device
        )


class Fsdp1Sharded(Fsdp1):
    """It never gathers its weights."""

    def prepare(self):
        super().prepare()
        FullyShardedDataParallel.set_state_dict_type(self.model, StateDictType.SHARDED_STATE_DICT)


class LogitsOfAllReplicas(Ddp):
    def finish(self, result):
        mesh = init_device_mesh(self.device.type, (dist.get_world_size(),))
        result.final_logits = DTensor.from_local(self.logits, mesh, [Shard(0)])


class Fsdp2(Loop):
    def prepare(self):
        self.shard(init_device_mesh(self.device.type, (dist.get_world_size(),)))

    def shard(self, mesh):
        for module in (*self.model.model.layers, self.model):
            fully_shard(module, mesh=mesh)


class Fsdp2WithTp(Fsdp2):
    """Its state is sharded over both dimensions of the mesh."""

    def prepare(self):
        mesh = init_device_mesh(self.device.type, (2, 2), mesh_dim_names=("dp", "tp"))
        shard_layers(self.model, mesh["tp"])
        self.shard(mesh["dp"])


class ReplicaWithoutRow(Ddp):
    """Replica 1 leaves out the third row of step 2."""

    def accumulate(self, batch):
        if (dist.get_rank(), self.step) == (1, 2):
            self.backward(batch[[0, 1, *range(3, len(batch))]], 1 - 1 / len(batch))
        else:
            super().accumulate(batch)
